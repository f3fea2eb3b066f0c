#ifndef WORKER_DATA_FORMATS_PARQUET_H_
#define WORKER_DATA_FORMATS_PARQUET_H_

#include <string_view>

#include "traind/v1/spec.pb.h"
#include "worker/data/formats/record.h"

namespace traind {

// Calls `visit` with each row as a JSON object. It reads only the columns that
// `given` needs or, if that is empty, those that the detected layout needs. It
// returns an error if the rest of the file cannot be read.
absl::Status SplitParquet(std::string_view contents, const v1::Columns& given,
                          JsonVisitor visit);

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_PARQUET_H_
