#ifndef WORKER_DATA_FORMATS_COMPRESSION_H_
#define WORKER_DATA_FORMATS_COMPRESSION_H_

#include <cstdint>
#include <string_view>

#include "common/base/status.h"
#include "common/fs/file.h"

namespace traind {

// A file may grow to this size, or to kMaxExpansion times its own.
inline constexpr int64_t kAlwaysAllowedBytes = int64_t{2} << 30;
inline constexpr int64_t kMaxExpansion = 1000;

// With gzip or zstd, by its first bytes.
bool IsCompressed(std::string_view contents);

// All of the file's members or frames, in a nameless file in `folder`. One
// that is cut short or fails its checksum is an error.
absl::StatusOr<MappedFile> Decompress(
    std::string_view contents, const Path& folder,
    int64_t always_allowed_bytes = kAlwaysAllowedBytes);

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_COMPRESSION_H_
