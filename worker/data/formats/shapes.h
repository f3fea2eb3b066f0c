#ifndef WORKER_DATA_FORMATS_SHAPES_H_
#define WORKER_DATA_FORMATS_SHAPES_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "traind/v1/spec.pb.h"
#include "worker/data/formats/record.h"

namespace traind {

// The columns to read from records that have these keys: `given`, if that names
// any, else those of a known shape.
absl::StatusOr<v1::Columns> ChooseColumns(const v1::Columns& given,
                                          const std::vector<std::string>& keys);

// Whether a record's key can matter when these are the columns.
bool ReadsKey(const v1::Columns& columns, std::string_view key);

// Turns JSON objects into records. Letter case and spaces around keys and roles
// do not matter. A fault's message holds no more of the record than its keys
// and roles, so equal causes give equal messages.
class RecordParser {
 public:
  // Without `columns`, the first record of a known shape decides them.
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
