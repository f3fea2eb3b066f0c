#include "common/base/proto_json.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "absl/log/absl_check.h"
#include "absl/strings/ascii.h"
#include "google/protobuf/json/json.h"

namespace traind {
namespace {

namespace pb = google::protobuf;

// Protobuf keeps a map in an order that differs between processes. Its JSON
// printer reads the map as a list of entries, which reflection can reorder.
void SortMaps(pb::Message& message) {
  const pb::Reflection& reflection = *message.GetReflection();
  std::vector<const pb::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const pb::FieldDescriptor* field : fields) {
    if (field->message_type() == nullptr) continue;
    if (!field->is_repeated()) {
      SortMaps(*reflection.MutableMessage(&message, field));
      continue;
    }
    const int size = reflection.FieldSize(message, field);
    for (int i = 0; i < size; ++i)
      SortMaps(*reflection.MutableRepeatedMessage(&message, field, i));
    if (!field->is_map()) continue;
    std::vector<pb::Message*> entries(size);
    for (pb::Message*& entry : entries)
      entry = reflection.ReleaseLast(&message, field);
    // The keys of all maps in the API are strings.
    std::ranges::sort(entries, {}, [&](const pb::Message* entry) {
      return entry->GetReflection()->GetString(
          *entry, field->message_type()->map_key());
    });
    for (pb::Message* entry : entries)
      reflection.AddAllocatedMessage(&message, field, entry);
  }
}

}  // namespace

std::string ToJson(const google::protobuf::Message& message, bool indent) {
  google::protobuf::json::PrintOptions options;
  options.add_whitespace = indent;
  options.always_print_fields_with_no_presence = true;
  options.preserve_proto_field_names = true;
  options.unquote_int64_if_possible = true;
  const std::unique_ptr<pb::Message> sorted(message.New());
  sorted->CopyFrom(message);
  SortMaps(*sorted);
  std::string json;
  // Fails only on a Value that is empty or not finite, which validation
  // refuses.
  ABSL_CHECK_OK(
      google::protobuf::json::MessageToJsonString(*sorted, &json, options));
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
