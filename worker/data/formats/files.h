// Reads users' files as records.
#ifndef WORKER_DATA_FORMATS_FILES_H_
#define WORKER_DATA_FORMATS_FILES_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/fs/data_files.h"
#include "common/fs/file.h"
#include "traind/v1/spec.pb.h"
#include "worker/data/formats/encoding.h"
#include "worker/data/formats/record.h"

namespace traind {

// Returns an error if the extension belongs to a known format that traind
// cannot read.
absl::Status CheckExtension(const Path& path);

enum class FileFormat { kJson, kCsv, kTsv, kParquet, kArrow, kText };

// Detects the format from the file's extension, ignoring that of any
// compression. If the extension does not decide it, the first characters do.
// The magic bytes of Parquet and Arrow override any extension.
FileFormat DetectFormat(const Path& name, std::string_view contents);

// Works like DetectFormat, but also knows a table under any name by a header
// that has the source's columns. `contents` must be UTF-8, Parquet or Arrow.
FileFormat FormatForSource(const Path& name, std::string_view contents,
                           const v1::SourceSpec& source, bool first_reader,
                           Purpose purpose);

// Returns a file's contents, decompressed, and any text as UTF-8. `encoding` is
// that of the file's source. Errors start with the path.
absl::StatusOr<DecodedText> OpenDecoded(
    const Path& path, const std::optional<std::string>& encoding,
    const Path& scratch_folder);

// Calls `visit` for each record of `contents`, which must be UTF-8, Parquet or
// Arrow. Returns the columns that were read, which are empty for plain text.
// Errors start with `path` and the line, except those that `visit` returns.
// `first_reader` and `json_answers` follow from `data.reader_version`.
absl::StatusOr<v1::Columns> ReadRecords(
    const Path& path, std::string_view contents, const v1::SourceSpec& source,
    RecordVisitor visit, bool first_reader = false,
    Purpose purpose = Purpose::kExamples, bool json_answers = true);

// Parses the source's `prompt` and `response`. An error starts with that key.
absl::Status CheckRowTemplates(const v1::SourceSpec& source);

// Returns true if detection would find these columns in a file that has no
// others.
bool AreUsualColumns(const v1::Columns& columns);

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_FILES_H_
