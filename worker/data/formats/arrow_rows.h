// Turns the rows of Arrow's tables into JSON, for Parquet and Arrow files.
#ifndef WORKER_DATA_FORMATS_ARROW_ROWS_H_
#define WORKER_DATA_FORMATS_ARROW_ROWS_H_

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/status.h"
#include "worker/data/formats/parquet.h"
#include "worker/data/formats/record.h"

namespace traind {

// `format` names the kind of file in the error.
absl::Status FromArrow(const arrow::Status& status, std::string_view format);

template <typename T>
absl::StatusOr<T> FromArrow(arrow::Result<T> result, std::string_view format) {
  RETURN_IF_ERROR(FromArrow(result.status(), format));
  return std::move(result).ValueUnsafe();
}

// Writes each row of one file as a JSON object, with the chosen columns.
class ArrowRows {
 public:
  // `names` are those of all columns. A value of Arrow's JSON type is written
  // as the JSON that it holds, unless `json_as_text` is set. If `metadata` is
  // not null and names a column's classes, their names replace their numbers.
  static absl::StatusOr<ArrowRows> Create(
      const std::vector<std::string>& names,
      const arrow::KeyValueMetadata* metadata, ColumnChooser choose,
      bool json_as_text);

  // Returns the indexes of the columns to read, in order.
  const std::vector<int>& read() const { return read_; }

  // Visits the file's next rows. `batch` must be valid, and must have exactly
  // the columns of read(). It starts at about `byte` of the file.
  absl::Status Visit(const arrow::RecordBatch& batch, int64_t byte,
                     JsonVisitor visit);
  int64_t visited() const { return visited_; }

 private:
  std::vector<int> read_;
  // Holds the quoted name of each column that is read.
  std::vector<std::string> keys_;
  // Holds the quoted names of each such column's classes, if it has any.
  std::vector<std::vector<std::string>> classes_;
  bool json_as_text_ = false;
  int64_t visited_ = 0;
};

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_ARROW_ROWS_H_
