#include "common/job/step_values.h"

#include <map>

#include "absl/strings/str_cat.h"

namespace traind {
namespace {

namespace pb = google::protobuf;

void AddFields(const pb::Message& message, const std::string& prefix,
               std::vector<StepValue>& values) {
  const pb::Reflection& fields = *message.GetReflection();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const pb::FieldDescriptor* field = message.GetDescriptor()->field(i);
    if (field->is_repeated()) continue;
    const std::string name = absl::StrCat(prefix, field->name());
    if (field->message_type() != nullptr) {
      AddFields(fields.GetMessage(message, field), name + ".", values);
    } else if (field->has_presence() && !fields.HasField(message, field)) {
      values.push_back({name});
    } else if (field->cpp_type() == pb::FieldDescriptor::CPPTYPE_DOUBLE) {
      values.push_back({name, fields.GetDouble(message, field)});
    } else if (field->cpp_type() == pb::FieldDescriptor::CPPTYPE_BOOL) {
      values.push_back({name, fields.GetBool(message, field)});
    } else {
      values.push_back({name, fields.GetInt64(message, field)});
    }
  }
}

}  // namespace

std::vector<StepValue> ValuesOf(const v1::StepMetrics& step) {
  std::vector<StepValue> values;
  AddFields(step, "", values);
  values.push_back({"tokens_per_second", TokensPerSecond(step)});
  for (const auto& [name, score] :
       std::map<std::string, v1::Score>(step.eval().begin(), step.eval().end()))
    AddFields(score, absl::StrCat(kEvalPrefix, name, "."), values);
  for (const auto& [name, score] : std::map<std::string, v1::TaskScore>(
           step.tasks().begin(), step.tasks().end())) {
    const std::string column = ColumnOfTask(name, score);
    values.push_back({column, score.value()});
    values.push_back({column + "_stderr", score.standard_error()});
  }
  return values;
}

std::string ColumnOfTask(std::string_view name, const v1::TaskScore& score) {
  return absl::StrCat(kEvalPrefix, name, ".", score.metric());
}

}  // namespace traind
