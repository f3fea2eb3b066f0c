#ifndef WORKER_DATA_FORMATS_SHAPES_H_
#define WORKER_DATA_FORMATS_SHAPES_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "traind/v1/spec.pb.h"
#include "worker/data/formats/record.h"

namespace traind {

// Returns the columns to read from records that have these keys. They are
// `given` if that names any, and otherwise those of a known layout, such as
// Alpaca's or ShareGPT's.
absl::StatusOr<v1::Columns> ChooseColumns(const v1::Columns& given,
                                          const std::vector<std::string>& keys);

// Returns true if a record's `key` may be read when these are the columns.
bool ReadsKey(const v1::Columns& columns, std::string_view key);

// Parses JSON objects into records. Letter case and surrounding spaces do not
// matter in keys and roles. An error message quotes nothing of a record but its
// keys and roles, so that the same cause always gives the same message.
class RecordParser {
 public:
  // If `columns` is empty, the first record with a known layout decides them.
  explicit RecordParser(v1::Columns columns);
  ~RecordParser();

  absl::StatusOr<Record> Parse(std::string_view json);
  const v1::Columns& columns() const { return columns_; }

 private:
  struct Buffers;

  v1::Columns columns_;
  std::unique_ptr<Buffers> buffers_;
};

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_SHAPES_H_
