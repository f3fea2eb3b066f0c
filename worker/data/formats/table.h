#ifndef WORKER_DATA_FORMATS_TABLE_H_
#define WORKER_DATA_FORMATS_TABLE_H_

#include <string>
#include <string_view>
#include <vector>

#include "worker/data/formats/record.h"

namespace traind {

// An error if a row's cells are not the names of columns that can be read.
using HeaderTest =
    absl::FunctionRef<absl::Status(const std::vector<std::string>&)>;

// Gives each row of CSV or TSV as a JSON object of strings. The header is the
// first of the top rows that passes the test with a tab, a comma, a semicolon
// or a bar between its cells. `usual` is the delimiter of a table with one
// column. A fault that leaves the rest unreadable is the result, as "LINE:
// why".
absl::Status SplitTable(std::string_view contents, char usual,
                        HeaderTest is_header, JsonVisitor visit);

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_TABLE_H_
