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
// `given` if that names a shape, and otherwise those of a known layout, such as
// Alpaca's or ShareGPT's.
absl::StatusOr<v1::Columns> ChooseColumns(const v1::Columns& given,
                                          const std::vector<std::string>& keys,
                                          Purpose purpose = Purpose::kExamples);

// Returns true if a record's `key` may be read when these are the columns.
bool ReadsKey(const v1::Columns& columns, std::string_view key);

// Takes the names of all columns of a file, and returns the columns to fetch.
using ColumnChooser = absl::FunctionRef<absl::StatusOr<v1::Columns>(
    const std::vector<std::string>&)>;

// Parses the JSON objects of one file into records. Letter case and surrounding
// spaces do not matter in keys and roles. An error or a remark quotes nothing
// of a record but its keys and roles, so that the same cause always gives the
// same message.
class RecordParser {
 public:
  // Unless `columns` names a shape, the first record with a known layout
  // decides it. A parser that is given the resulting columns gives the same
  // records. `first_reader` selects the rules of `reader_version` 1.
  RecordParser(v1::Columns columns, bool first_reader, Purpose purpose);
  ~RecordParser();

  // Serves as the ColumnChooser for a format that fetches only the columns that
  // ReadsKey accepts. The first record then has the remarks about the others.
  absl::StatusOr<v1::Columns> ReadSchema(const std::vector<std::string>& names);

  absl::StatusOr<Record> Parse(std::string_view json);
  const v1::Columns& columns() const;

 private:
  class Impl;

  std::unique_ptr<Impl> impl_;
};

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_SHAPES_H_
