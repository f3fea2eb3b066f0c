#ifndef WORKER_DATA_FORMATS_PARQUET_H_
#define WORKER_DATA_FORMATS_PARQUET_H_

#include <string_view>

#include "traind/v1/spec.pb.h"
#include "worker/data/formats/record.h"

namespace traind {

// Gives each row as a JSON object, with only the columns that `given`, or else
// the file's shape, has use for. A fault that leaves the rest unreadable is the
// result.
absl::Status SplitParquet(std::string_view contents, const v1::Columns& given,
                          JsonVisitor visit);

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_PARQUET_H_
