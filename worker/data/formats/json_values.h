#ifndef WORKER_DATA_FORMATS_JSON_VALUES_H_
#define WORKER_DATA_FORMATS_JSON_VALUES_H_

#include <string_view>

#include "worker/data/formats/record.h"

namespace traind {

// Finds the records of JSON Lines, of an array, or of objects that follow one
// another, and leaves their parsing to the visitor. Only lines recover from an
// unclosed string or bracket; in the others that is the result, as "LINE: why".
absl::Status SplitJsonValues(std::string_view contents, JsonVisitor visit);

// Makes strings of an object's own numbers, which so stay as they were typed,
// and null of Python's NaN and Infinity.
std::string QuoteNumbers(std::string_view json);

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_JSON_VALUES_H_
