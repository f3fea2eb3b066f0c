#include "server/access/public_view.h"

#include <map>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/log/absl_check.h"
#include "absl/strings/str_split.h"
#include "google/protobuf/struct.pb.h"
#include "server/store/schema.h"

namespace traind {
namespace {

namespace pb = google::protobuf;
using Field = pb::FieldDescriptor;

// These fields hold names, paths, or words from a fixed choice. For a map, that
// is said of its keys. Never list a field that can hold text from inside a
// file, from a model, or from an error, nor one that becomes part of an
// example.
std::set<const Field*> ListPublicFields() {
  const std::map<const pb::Descriptor*, std::string_view> names = {
      {v1::Job::descriptor(), "id name output_dir owner wait_reason"},
      {v1::StepMetrics::descriptor(), "eval tasks"},
      {v1::TaskScore::descriptor(), "metric"},
      {v1::Summary::descriptor(), "eval tasks job_id uploaded_to advice"},
      {v1::HeldOutLoss::descriptor(), "verdict"},
      {v1::Outline::descriptor(), "eval tasks"},
      {v1::TaskProgress::descriptor(), "task"},
      {v1::JobSpec::descriptor(), "name tags"},
      {v1::MlflowSpec::descriptor(), "experiment"},
      {v1::ModelSpec::descriptor(),
       "from config tokenizer checkpoint revision tokenizer_revision quantize"},
      {v1::LoraSpec::descriptor(), "target_modules modules_to_save"},
      {v1::OutputSpec::descriptor(), "dtype max_shard_size upload"},
      {v1::DataSpec::descriptor(),
       "packing_ratio overlong on_bad_record attention weight_by"},
      {v1::SourceSpec::descriptor(),
       "path name template train_on sample labels encoding subset split "
       "template_date"},
      {v1::ReplaySpec::descriptor(), "fraction from unit weight_by loss"},
      {v1::GenerateSpec::descriptor(), "prompts"},
      {v1::TrainerSpec::descriptor(), "precision"},
      {v1::ObjectiveSpec::descriptor(),
       "type loss_type teacher teacher_revision"},
      {v1::PagingSpec::descriptor(), "resident_limit"},
      {v1::OptimizerSpec::descriptor(), "type"},
      {v1::ScheduleSpec::descriptor(), "type convention"},
      {v1::ResourcesSpec::descriptor(), "device"},
      {v1::EvalSpec::descriptor(), "monitor"},
      {v1::TaskSpec::descriptor(),
       "path name subset split encoding metric match"},
      {v1::CheckpointSpec::descriptor(), "every"},
      {v1::TimeoutsSpec::descriptor(), "heartbeat progress stop orphan"}};
  std::set<const Field*> fields;
  for (const auto& [type, words] : names) {
    for (const std::string_view name : absl::StrSplit(words, ' ')) {
      const Field* field = type->FindFieldByName(name);
      ABSL_CHECK(field != nullptr) << name;
      fields.insert(field);
    }
  }
  return fields;
}

bool IsPublic(const Field* field) {
  static const auto* const fields =
      new std::set<const Field*>(ListPublicFields());
  return fields->contains(field) ||
         field == field->containing_type()->map_key();
}

void WithholdText(const Field* field, pb::Message& message) {
  const pb::Reflection& reflection = *message.GetReflection();
  reflection.ClearField(&message, field);
  if (field->is_repeated()) {
    reflection.AddString(&message, field, kWithheld);
  } else {
    reflection.SetString(&message, field, kWithheld);
  }
}

void WithholdInside(const Field* field, pb::Message& message) {
  const pb::Reflection& reflection = *message.GetReflection();
  const pb::Descriptor* type = field->message_type();
  const bool is_json =
      type == pb::Struct::descriptor() || type == pb::Value::descriptor();
  if (is_json && IsPublic(field)) return;
  if (type == v1::SampleAnswer::descriptor() && field->is_repeated()) {
    v1::SampleAnswer notice;
    notice.set_prompt(kWithheld);
    notice.set_answer(kWithheld);
    reflection.ClearField(&message, field);
    reflection.AddMessage(&message, field)->CopyFrom(notice);
  } else if (type == pb::Struct::descriptor() && !field->is_repeated()) {
    pb::Struct notice;
    (*notice.mutable_fields())[kWithheld].set_string_value(kWithheld);
    reflection.MutableMessage(&message, field)->CopyFrom(notice);
  } else if (field->is_map() && !IsPublic(field)) {
    reflection.ClearField(&message, field);
  } else if (field->is_repeated()) {
    for (int i = 0; i < reflection.FieldSize(message, field); ++i) {
      WithholdPrivateText(
          *reflection.MutableRepeatedMessage(&message, field, i));
    }
  } else {
    WithholdPrivateText(*reflection.MutableMessage(&message, field));
  }
}

}  // namespace

bool HasFullAccess(const std::string& user, const v1::Job& job) {
  return user == job.owner() || user == kAdmin;
}

void WithholdPrivateText(pb::Message& message) {
  const pb::Reflection& reflection = *message.GetReflection();
  // A newer client's spec may have fields that this version cannot judge.
  if (!reflection.GetUnknownFields(message).empty())
    reflection.MutableUnknownFields(&message)->Clear();
  std::vector<const Field*> present;
  reflection.ListFields(message, &present);
  for (const Field* field : present) {
    if (field->cpp_type() == Field::CPPTYPE_MESSAGE) {
      WithholdInside(field, message);
    } else if (field->cpp_type() == Field::CPPTYPE_STRING && !IsPublic(field)) {
      WithholdText(field, message);
    }
  }
}

v1::Job AsSeenBy(const std::string& user, v1::Job job) {
  if (!HasFullAccess(user, job)) WithholdPrivateText(job);
  return job;
}

void EventFilter::Apply(v1::JobEvent& event) {
  WithholdPrivateText(event);
  if (!event.has_log()) return;
  if (std::exchange(told_of_log_, true)) {
    event.clear_log();
  } else {
    event.set_log(kLogWithheld);
  }
}

}  // namespace traind
