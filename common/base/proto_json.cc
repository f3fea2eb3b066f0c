#include "common/base/proto_json.h"

#include "absl/log/absl_check.h"
#include "absl/strings/ascii.h"
#include "google/protobuf/json/json.h"

namespace traind {

std::string ToJson(const google::protobuf::Message& message, bool indent) {
  google::protobuf::json::PrintOptions options;
  options.add_whitespace = indent;
  options.always_print_fields_with_no_presence = true;
  options.preserve_proto_field_names = true;
  options.unquote_int64_if_possible = true;
  std::string json;
  // Fails only on a Value that is empty or not finite, which validation
  // refuses.
  ABSL_CHECK_OK(
      google::protobuf::json::MessageToJsonString(message, &json, options));
  absl::StripTrailingAsciiWhitespace(&json);
  return json;
}

absl::Status FromJson(std::string_view json,
                      google::protobuf::Message& message) {
  google::protobuf::json::ParseOptions options;
  options.ignore_unknown_fields = true;
  return google::protobuf::json::JsonStringToMessage(json, &message, options);
}

}  // namespace traind
