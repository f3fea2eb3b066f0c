#ifndef WORKER_DATA_FORMATS_TOKEN_ROWS_H_
#define WORKER_DATA_FORMATS_TOKEN_ROWS_H_

#include "traind/v1/spec.pb.h"
#include "worker/data/formats/fields.h"
#include "worker/data/formats/record.h"

namespace traind {

// Reads a row that is already tokenised, with its labels and masks. Padding is
// removed, so the record may be left with no ids.
absl::Status ReadTokenRow(Fields& row, const v1::Columns& columns,
                          Reading& reading, Record& record);

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_TOKEN_ROWS_H_
