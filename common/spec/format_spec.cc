// Writes a spec as YAML that reads back as the same message.

#include <yaml-cpp/yaml.h>

#include <map>

#include "common/spec/yaml.h"
#include "common/spec/yaml_scalars.h"
#include "google/protobuf/io/strtod.h"

namespace traind {
namespace {

namespace pb = google::protobuf;
using Field = pb::FieldDescriptor;

void EmitMessage(const pb::Message& message, YAML::Emitter& out);

void EmitText(const std::string& text, YAML::Emitter& out) {
  const YAML::Node node(text);
  if (AsNumber(node) || AsFlag(node)) out << YAML::DoubleQuoted;
  out << text;
}

// The keys are sorted, because protobuf's maps have no order.
void EmitStruct(const pb::Struct& object, YAML::Emitter& out) {
  std::map<std::string, const pb::Value*> sorted;
  for (const auto& [name, value] : object.fields()) sorted[name] = &value;
  if (sorted.empty()) out << YAML::Flow;
  out << YAML::BeginMap;
  for (const auto& [name, value] : sorted) {
    out << YAML::Key << name << YAML::Value;
    EmitMessage(*value, out);
  }
  out << YAML::EndMap;
}

void EmitValue(const pb::Value& value, YAML::Emitter& out) {
  if (value.has_struct_value()) {
    EmitStruct(value.struct_value(), out);
  } else if (value.has_list_value()) {
    if (value.list_value().values().empty()) out << YAML::Flow;
    out << YAML::BeginSeq;
    for (const pb::Value& item : value.list_value().values())
      EmitValue(item, out);
    out << YAML::EndSeq;
  } else if (value.has_string_value()) {
    EmitText(value.string_value(), out);
  } else if (value.has_number_value()) {
    out << pb::io::SimpleDtoa(value.number_value());
  } else if (value.has_bool_value()) {
    out << value.bool_value();
  } else {
    out << YAML::Null;
  }
}

// `index` is that of a list's entry. No list is of 64-bit integers or flags.
void EmitOne(const pb::Message& message, const Field* field, int index,
             YAML::Emitter& out) {
  const pb::Reflection& fields = *message.GetReflection();
  const bool list = field->is_repeated();
  switch (field->cpp_type()) {
    case Field::CPPTYPE_MESSAGE:
      EmitMessage(list ? fields.GetRepeatedMessage(message, field, index)
                       : fields.GetMessage(message, field),
                  out);
      break;
    case Field::CPPTYPE_STRING:
      EmitText(list ? fields.GetRepeatedString(message, field, index)
                    : fields.GetString(message, field),
               out);
      break;
    case Field::CPPTYPE_DOUBLE:
      out << pb::io::SimpleDtoa(
          list ? fields.GetRepeatedDouble(message, field, index)
               : fields.GetDouble(message, field));
      break;
    case Field::CPPTYPE_BOOL:
      out << fields.GetBool(message, field);
      break;
    case Field::CPPTYPE_INT64:
      out << fields.GetInt64(message, field);
      break;
    default:
      out << (list ? fields.GetRepeatedInt32(message, field, index)
                   : fields.GetInt32(message, field));
  }
}

// Writes the fields that are set, even if they are empty.
void EmitMessage(const pb::Message& message, YAML::Emitter& out) {
  if (const auto* value = pb::DynamicCastMessage<pb::Value>(&message)) {
    EmitValue(*value, out);
    return;
  }
  if (const auto* object = pb::DynamicCastMessage<pb::Struct>(&message)) {
    EmitStruct(*object, out);
    return;
  }
  std::vector<const Field*> fields;
  message.GetReflection()->ListFields(message, &fields);
  if (fields.empty()) out << YAML::Flow;
  out << YAML::BeginMap;
  for (const Field* field : fields) {
    out << YAML::Key << std::string(field->name()) << YAML::Value;
    if (!field->is_repeated()) {
      EmitOne(message, field, 0, out);
      continue;
    }
    out << YAML::BeginSeq;
    for (int i = 0; i < message.GetReflection()->FieldSize(message, field); ++i)
      EmitOne(message, field, i, out);
    out << YAML::EndSeq;
  }
  out << YAML::EndMap;
}

}  // namespace

std::string FormatSpec(const v1::JobSpec& spec) {
  YAML::Emitter out;
  EmitMessage(spec, out);
  return absl::StrCat(out.c_str(), "\n");
}

}  // namespace traind
