#ifndef COMMON_BASE_PROTO_JSON_H_
#define COMMON_BASE_PROTO_JSON_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "google/protobuf/message.h"

namespace traind {

// JSON as scripts expect it: snake_case fields, zeros included, and 64-bit
// integers as numbers. It is one line unless `indent` is set.
std::string ToJson(const google::protobuf::Message& message,
                   bool indent = false);

// It passes over fields that the message does not have.
absl::Status FromJson(std::string_view json,
                      google::protobuf::Message& message);

}  // namespace traind

#endif  // COMMON_BASE_PROTO_JSON_H_
