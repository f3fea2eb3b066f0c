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

// Takes the names of all columns of a file, and returns those to fetch.
using ColumnChooser =
    absl::FunctionRef<absl::StatusOr<std::vector<std::string>>(
        const std::vector<std::string>&)>;

// Parses the JSON objects of one file into records. Letter case and surrounding
// spaces do not matter in keys and roles. An error or a remark quotes nothing
// of a record but its keys and roles, so that the same cause always gives the
// same message.
class RecordParser {
 public:
  // Unless the source names a shape, the first record with a known layout
  // decides it. A parser that is given the resulting columns gives the same
  // records. The flags are those of Reading.
  static absl::StatusOr<RecordParser> Create(const v1::SourceSpec& source,
                                             bool first_reader,
                                             bool json_answers,
                                             Purpose purpose);
  RecordParser(RecordParser&&) noexcept;
  ~RecordParser();

  // Fails unless records with these keys can be read.
  absl::Status CheckHeader(const std::vector<std::string>& names) const;

  // Serves as the ColumnChooser for a format that fetches only the columns that
  // may be read. The first record then has the remarks about the others.
  absl::StatusOr<std::vector<std::string>> ReadSchema(
      const std::vector<std::string>& names);

  // RESOURCE_EXHAUSTED is the fault of a template, and not of the record.
  absl::StatusOr<Record> Parse(std::string_view json);
  // Leaves out the columns that templates make.
  v1::Columns columns() const;

 private:
  class Impl;

  explicit RecordParser(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_SHAPES_H_
