#ifndef WORKER_DATA_FORMATS_PARQUET_H_
#define WORKER_DATA_FORMATS_PARQUET_H_

#include <string_view>

#include "worker/data/formats/record.h"
#include "worker/data/formats/shapes.h"

namespace traind {

// Calls `visit` with each row as a JSON object. It reads only the columns that
// `choose` asks for. It returns an error if the rest of the file cannot be
// read. For the `first_reader`, a value of the JSON type is a string.
absl::Status SplitParquet(std::string_view contents, ColumnChooser choose,
                          bool first_reader, JsonVisitor visit);

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_PARQUET_H_
