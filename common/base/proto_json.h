#ifndef COMMON_BASE_PROTO_JSON_H_
#define COMMON_BASE_PROTO_JSON_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "google/protobuf/message.h"

namespace traind {

// Returns the message as the JSON that scripts expect. Fields are in
// snake_case, zeros are included, and 64-bit integers are numbers. The keys of
// a map are sorted. The result is one line unless `indent` is true.
std::string ToJson(const google::protobuf::Message& message,
                   bool indent = false);

// Parses JSON into `message`, and ignores fields that the message does not
// have.
absl::Status FromJson(std::string_view json,
                      google::protobuf::Message& message);

}  // namespace traind

#endif  // COMMON_BASE_PROTO_JSON_H_
