#ifndef WORKER_DATA_FORMATS_ENCODING_H_
#define WORKER_DATA_FORMATS_ENCODING_H_

#include <string>
#include <string_view>

#include "common/base/status.h"
#include "common/fs/file.h"

namespace traind {

inline constexpr std::string_view kWindows1252 = "WINDOWS-1252";

// iconv's name for a file's encoding. A file counts as Windows-1252 only if it
// has no character of UTF-8 beyond ASCII; else it is UTF-8 with bad lines.
absl::StatusOr<std::string> DetectEncoding(std::string_view contents);

// The contents as UTF-8, in a nameless file in `folder`.
absl::StatusOr<MappedFile> ConvertToUtf8(std::string_view contents,
                                         const std::string& encoding,
                                         const Path& folder);

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_ENCODING_H_
