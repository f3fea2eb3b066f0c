#ifndef WORKER_DATA_FORMATS_JSON_VALUES_H_
#define WORKER_DATA_FORMATS_JSON_VALUES_H_

#include <string_view>

#include "worker/data/formats/record.h"

namespace traind {

// Splits JSON Lines, a JSON array or concatenated JSON objects into records,
// which `visit` must parse. Only JSON Lines can recover from an unclosed string
// or bracket. In the other forms, that ends the reading with the error "LINE:
// why".
absl::Status SplitJsonValues(std::string_view contents, JsonVisitor visit);

// Rewrites an object's top-level numbers as strings, so that they keep the
// spelling that they had in the file. Small whole numbers need no quotes for
// that. It also replaces Python's NaN and
// Infinity by null.
std::string QuoteNumbers(std::string_view json);

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_JSON_VALUES_H_
