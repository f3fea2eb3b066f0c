#ifndef WORKER_DATA_FORMATS_TABLE_H_
#define WORKER_DATA_FORMATS_TABLE_H_

#include <string>
#include <string_view>
#include <vector>

#include "worker/data/formats/record.h"

namespace traind {

// Returns an error unless a row's cells name columns that can be read.
using HeaderTest =
    absl::FunctionRef<absl::Status(const std::vector<std::string>&)>;

// Calls `visit` with each row of a CSV or TSV file, as a JSON object of
// strings. The header is the first of the top rows that passes `is_header` with
// a tab, comma, semicolon or vertical bar as the delimiter. `usual` is the
// delimiter to assume for a table with one column. If the rest of the file
// cannot be read, it returns the error "LINE: why".
absl::Status SplitTable(std::string_view contents, char usual,
                        HeaderTest is_header, JsonVisitor visit);

// Returns true if a file whose name does not say so is a table. Its first line
// must pass `is_header` and have several short cells, and the next rows as
// many.
bool StartsWithTable(std::string_view contents, HeaderTest is_header);

// Returns true if most of the first lines have the same number of tabs between
// their words, as in a table whose header is unknown.
bool HasTabbedRows(std::string_view contents);

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_TABLE_H_
