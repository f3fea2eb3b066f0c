#ifndef WORKER_DATA_FORMATS_PREFERENCES_H_
#define WORKER_DATA_FORMATS_PREFERENCES_H_

#include "traind/v1/spec.pb.h"
#include "worker/data/formats/fields.h"
#include "worker/data/formats/record.h"
#include "worker/data/formats/turns.h"

namespace traind {

// Reads a row's prompt with its chosen and its rejected answer, or with the one
// answer that its label judges. The columns must name either.
absl::Status ReadPreference(Fields& row, const v1::Columns& columns,
                            TurnReader& turns, Reading& reading,
                            Record& record);

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_PREFERENCES_H_
