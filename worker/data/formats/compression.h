#ifndef WORKER_DATA_FORMATS_COMPRESSION_H_
#define WORKER_DATA_FORMATS_COMPRESSION_H_

#include <cstdint>
#include <string_view>

#include "common/base/status.h"
#include "common/fs/file.h"

namespace traind {

// A file may decompress to kAlwaysAllowedBytes or to kMaxExpansion times its
// own size, whichever is larger.
inline constexpr int64_t kAlwaysAllowedBytes = int64_t{2} << 30;
inline constexpr int64_t kMaxExpansion = 1000;

// Returns true if the contents start with the magic bytes of gzip or zstd.
bool IsCompressed(std::string_view contents);

// Decompresses all gzip members or zstd frames into an unnamed scratch file in
// `folder`. A member or frame that is truncated or fails its checksum is an
// error.
absl::StatusOr<MappedFile> Decompress(
    std::string_view contents, const Path& folder,
    int64_t always_allowed_bytes = kAlwaysAllowedBytes);

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_COMPRESSION_H_
