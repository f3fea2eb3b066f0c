#ifndef WORKER_DATA_FORMATS_OPTIONS_H_
#define WORKER_DATA_FORMATS_OPTIONS_H_

#include <string>
#include <string_view>

#include "worker/data/formats/fields.h"

namespace traind {

// Returns the options of a multiple-choice question as lines such as "A. zinc".
// It returns "" if the row has none, or if `question` has them already. An
// `answer` that is an option's index becomes its letter. `is_number` says that
// the file has the answer as a number, and not as a text.
absl::StatusOr<std::string> ReadOptions(Fields& row, Reading& reading,
                                        std::string_view question,
                                        bool is_number, std::string& answer);

// Reads a row's options into the record's `choices`. The right one is under
// `answer_key`, as its label, as its index from 0, or as its text. A whole
// number is never taken as a text.
absl::Status ReadChoices(Fields& row, std::string_view answer_key,
                         const Reading& reading, Record& record);

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_OPTIONS_H_
