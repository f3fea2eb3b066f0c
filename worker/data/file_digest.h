#ifndef WORKER_DATA_FILE_DIGEST_H_
#define WORKER_DATA_FILE_DIGEST_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "common/fs/file.h"

namespace traind {

inline constexpr size_t kLargeFileBytes = 64 << 20;

// Returns the 128-bit XXH3 hash of `bytes`, in hexadecimal.
std::string Digest(std::string_view bytes);
std::string SpellDigest(uint64_t high, uint64_t low);

// Returns the Digest of `bytes`, which must be the mapped contents of `path`. A
// file of `large_bytes` or more is read in full only once. The user's cache
// then keeps its digest, keyed by its size, inode, ctime, mtime and a sample of
// its contents. Each use of a shard renews its times, so its name stands in for
// them.
std::string DigestOfFile(const Path& path, std::string_view bytes,
                         size_t large_bytes = kLargeFileBytes);

}  // namespace traind

#endif  // WORKER_DATA_FILE_DIGEST_H_
