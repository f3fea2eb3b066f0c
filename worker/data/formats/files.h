// Reads users' files as records.
#ifndef WORKER_DATA_FORMATS_FILES_H_
#define WORKER_DATA_FORMATS_FILES_H_

#include <string_view>
#include <vector>

#include "common/fs/data_files.h"
#include "common/fs/file.h"
#include "traind/v1/spec.pb.h"
#include "worker/data/formats/record.h"

namespace traind {

// An error for a format that is known by its extension and cannot be read.
absl::Status CheckExtension(const Path& path);

enum class FileFormat { kJson, kCsv, kTsv, kParquet, kText };

// By the extension under that of any compression, else by the first characters.
FileFormat DetectFormat(const Path& name, std::string_view contents);

// `contents` are UTF-8 or Parquet. Returns the columns that were read, of which
// a text has none. An error that is not the visitor's starts with `path` and
// the line.
absl::StatusOr<v1::Columns> ReadRecords(const Path& path,
                                        std::string_view contents,
                                        const v1::SourceSpec& source,
                                        RecordVisitor visit);

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_FILES_H_
