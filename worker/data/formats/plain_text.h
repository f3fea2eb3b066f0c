#ifndef WORKER_DATA_FORMATS_PLAIN_TEXT_H_
#define WORKER_DATA_FORMATS_PLAIN_TEXT_H_

#include <string_view>

#include "worker/data/formats/record.h"

namespace traind {

// Reads the whole file as one text, or each paragraph as one if `by_paragraph`
// is set.
absl::Status ReadPlainText(std::string_view contents, bool by_paragraph,
                           RecordVisitor visit);

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_PLAIN_TEXT_H_
