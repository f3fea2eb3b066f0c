#ifndef WORKER_DATA_FORMATS_PLAIN_TEXT_H_
#define WORKER_DATA_FORMATS_PLAIN_TEXT_H_

#include <string_view>

#include "worker/data/formats/record.h"

namespace traind {

// The whole file is one text, or each paragraph is.
absl::Status ReadPlainText(std::string_view contents, bool by_paragraph,
                           RecordVisitor visit);

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_PLAIN_TEXT_H_
