#ifndef WORKER_DATA_FILE_DIGEST_H_
#define WORKER_DATA_FILE_DIGEST_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "common/fs/file.h"

namespace traind {

inline constexpr size_t kLargeFileBytes = 64 << 20;

// An XXH3 of 128 bits, in hexadecimal.
std::string Digest(std::string_view bytes);
std::string SpellDigest(uint64_t high, uint64_t low);

// The digest of `bytes`, which are mapped from `path`. A large file is read
// whole only once: the user's cache keeps its digest under its size, inode,
// times of change and a sample of its blocks.
std::string DigestOfFile(const Path& path, std::string_view bytes,
                         size_t large_bytes = kLargeFileBytes);

}  // namespace traind

#endif  // WORKER_DATA_FILE_DIGEST_H_
