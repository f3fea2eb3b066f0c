#include "common/spec/changes.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "common/fs/data_files.h"
#include "common/spec/resolved_spec.h"
#include "common/spec/spec.h"
#include "common/spec/training_defaults.h"
#include "google/protobuf/text_format.h"

namespace traind {
namespace {

namespace pb = google::protobuf;
using Values = std::map<std::string, std::string>;

// Adds each value that is set, under its dotted key.
void Flatten(const pb::Message& message, const std::string& prefix,
             Values& values) {
  if (const auto* object = pb::DynamicCastMessage<pb::Struct>(&message)) {
    for (const auto& [name, value] : object->fields()) {
      Flatten(value, absl::StrCat(prefix, ".", name), values);
    }
    return;
  }
  const bool is_value = message.GetDescriptor() == pb::Value::descriptor();
  const pb::Reflection& reflection = *message.GetReflection();
  std::vector<const pb::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const pb::FieldDescriptor* field : fields) {
    const bool list = field->is_repeated();
    for (int i = 0; i < (list ? reflection.FieldSize(message, field) : 1);
         ++i) {
      std::string key = prefix;
      if (!is_value)
        absl::StrAppend(&key, key.empty() ? "" : ".", field->name());
      if (list) absl::StrAppend(&key, "[", i, "]");
      if (field->message_type() == nullptr) {
        pb::TextFormat::PrintFieldValueToString(message, field, list ? i : -1,
                                                &values[key]);
      } else {
        Flatten(list ? reflection.GetRepeatedMessage(message, field, i)
                     : reflection.GetMessage(message, field),
                key, values);
      }
    }
  }
}

Values FixedValues(v1::JobSpec spec) {
  // An earlier version's spec lacks the defaults of later keys.
  CompleteSpec(spec).IgnoreError();
  spec.clear_name();
  spec.clear_tags();
  spec.clear_report();
  spec.clear_priority();
  spec.clear_max_restarts();
  spec.clear_timeouts();
  spec.clear_resources();
  spec.clear_checkpoint();
  spec.clear_eval();
  spec.clear_output();
  if (spec.model().has_lora())
    spec.mutable_model()->mutable_lora()->clear_merge();
  v1::TrainerSpec& trainer = *spec.mutable_trainer();
  trainer.clear_micro_batch_size();
  trainer.clear_paging();
  trainer.clear_recompute();
  trainer.clear_shard_optimizer();
  trainer.clear_shard_weights();
  trainer.clear_dp_shard_size();
  trainer.mutable_optimizer()->set_type(
      std::string(absl::StripPrefix(trainer.optimizer().type(), "paged_")));
  for (const auto& [key, source] : SourcesOf(spec)) source->clear_weight();
  Values values;
  Flatten(spec, "", values);
  return values;
}

}  // namespace

std::vector<std::string> TrainingChanges(const v1::JobSpec& before,
                                         const v1::JobSpec& after) {
  Values old_values = FixedValues(before);
  Values new_values = FixedValues(after);
  // The first release wrote its fixed defaults into every spec that it stored,
  // so a key that is left open matches those.
  v1::JobSpec filled = after;
  FillFixedDefaults(filled);
  for (const auto& [key, value] : FixedValues(std::move(filled))) {
    if (const auto old = old_values.find(key);
        old != old_values.end() && old->second == value)
      new_values.try_emplace(key, value);
  }
  v1::JobSpec old_spec = before;
  for (const SpecPath& path : PathsOf(old_spec)) {
    if (!new_values.contains(path.key)) continue;
    // A download's spec names the job's copies. A resumed job checks their
    // contents, as it does those of data that has moved.
    if (absl::StrContains(new_values[path.key], "/kept_inputs/") ||
        (path.kind == SpecPath::Kind::kData &&
         std::ranges::none_of(FilesBehind(*path.value), Exists))) {
      old_values[path.key] = new_values[path.key];
    }
  }
  for (const auto& [key, value] : new_values) old_values.try_emplace(key);
  std::vector<std::string> keys;
  for (const auto& [key, value] : old_values) {
    if (new_values[key] != value) keys.push_back(key);
  }
  return keys;
}

bool TrainAlike(v1::JobSpec a, v1::JobSpec b) {
  FillSavedDefaults(b, a);
  FillSavedDefaults(a, b);
  return TrainingChanges(a, b).empty();
}

}  // namespace traind
