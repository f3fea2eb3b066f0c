// Reads users' files as records.
#ifndef WORKER_DATA_RECORDS_H_
#define WORKER_DATA_RECORDS_H_

#include <cstdint>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "common/file.h"
#include "common/status.h"
#include "traind/v1/spec.pb.h"

namespace traind {

// A text, or a prompt with its response. Valid only during the visit.
struct Record {
  // Where it starts in its file, from 1.
  int64_t line = 0;
  bool has_prompt = false;
  std::string_view prompt;
  // Or the response. Never empty.
  std::string_view text;
  // A long text comes in pieces that tokenise as the whole would.
  bool first_piece = true;
  bool last_piece = true;
};

// Takes each record, or the reason why it is bad as "FILE:LINE: reason".
// Returning an error ends the reading with that error.
using RecordVisitor =
    absl::FunctionRef<absl::Status(const absl::StatusOr<Record>&)>;

enum class FileFormat { kJsonLines, kText };

// What a JSON Lines file is read by: the source's columns, else those that the
// first fitting record has.
v1::Columns ColumnsOf(const v1::SourceSpec& source, std::string_view contents);

// By the extension, else by the first character. Names a format or an encoding
// that it cannot read.
absl::StatusOr<FileFormat> DetectFormat(const Path& path,
                                        std::string_view contents);

// `contents` are the bytes of the source's file. A text file is one record, or
// with `sample: document` one for each paragraph.
absl::Status ReadRecords(const v1::SourceSpec& source, FileFormat format,
                         std::string_view contents, RecordVisitor visit);

}  // namespace traind

#endif  // WORKER_DATA_RECORDS_H_
