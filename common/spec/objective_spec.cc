#include "common/spec/objective_spec.h"

#include <string>
#include <utility>
#include <vector>

#include "common/spec/checker.h"
#include "common/spec/choices.h"
#include "common/spec/spec.h"

namespace traind {
namespace {

using enum ObjectiveType;

constexpr char kPrefix[] = "trainer.objective.";
constexpr char kOtherSmoothing[] =
    "; to smooth the tokens' cross-entropy, set trainer.label_smoothing";

// Returns all keys that the objective takes, each with its default.
v1::ObjectiveSpec DefaultsOf(ObjectiveType type) {
  v1::ObjectiveSpec keys;
  keys.set_type(NameOfChoice(type));
  if (LearnsPreferences(type)) keys.set_beta(0.1);
  if (type == kDpo) {
    keys.set_loss_type("sigmoid");
    keys.set_label_smoothing(0);
  } else if (type == kSimpo) {
    keys.set_label_smoothing(0);
    keys.set_simpo_gamma(0.5);
    keys.set_cpo_alpha(0);
  } else if (type == kKto) {
    keys.set_loss_type("kto");
    keys.set_desirable_weight(1);
    keys.set_undesirable_weight(1);
  } else if (type == kDistill) {
    keys.set_beta(0);
    keys.set_temperature(1);
    keys.set_alpha(1);
  }
  return keys;
}

void CheckKeysApply(const v1::ObjectiveSpec& given, ObjectiveType type,
                    Checker& check) {
  const v1::ObjectiveSpec known = DefaultsOf(type);
  const google::protobuf::Reflection& reflection = *given.GetReflection();
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  reflection.ListFields(given, &fields);
  for (const auto* field : fields) {
    check.Require(field->name().starts_with("teacher")
                      ? type == kDistill
                      : reflection.HasField(known, field),
                  absl::StrCat(kPrefix, field->name()),
                  absl::StrCat("does not apply to ", given.type(),
                               field->name() == "label_smoothing" &&
                                       !LearnsPreferences(type)
                                   ? kOtherSmoothing
                                   : ""));
  }
}

void CheckValues(const v1::ObjectiveSpec& given, ObjectiveType type,
                 Checker& check) {
  const std::string key = kPrefix;
  if (LearnsPreferences(type)) check.Positive(key + "beta", given.beta());
  check.Require(given.label_smoothing() >= 0 && given.label_smoothing() < 0.5,
                key + "label_smoothing", "must be at least 0 and below 0.5");
  check.Between(key + "simpo_gamma", given.simpo_gamma(), 0, 1e6);
  check.Between(key + "cpo_alpha", given.cpo_alpha(), 0, 1e6);
  if (type == kDpo) {
    check.Require(given.loss_type() != "ipo", key + "loss_type",
                  "for IPO, set `type: ipo` instead");
    check.OneOf(key + "loss_type", given.loss_type(),
                {"sigmoid", "robust", "hinge"});
    check.Require(given.label_smoothing() == 0 || given.loss_type() == "robust",
                  key + "label_smoothing",
                  "applies to dpo only with `loss_type: robust`");
  } else if (type == kKto) {
    check.OneOf(key + "loss_type", given.loss_type(),
                {"kto", "apo_zero_unpaired"});
    check.Positive(key + "desirable_weight", given.desirable_weight());
    check.Positive(key + "undesirable_weight", given.undesirable_weight());
  } else if (type == kDistill) {
    check.Require(!given.teacher().empty(), key + "teacher", "is required");
    check.Between(key + "beta", given.beta(), 0, 1);
    check.Between(key + "temperature", given.temperature(), 0.01, 100);
    check.Between(key + "alpha", given.alpha(), 0, 1);
  }
}

// trainer.label_smoothing needs a cross-entropy on the new data.
void CheckSmoothing(const v1::TrainerSpec& trainer, ObjectiveType type,
                    Checker& check) {
  if (trainer.label_smoothing() == 0) return;
  constexpr char kKey[] = "trainer.label_smoothing";
  check.Require(
      !LearnsPreferences(type), kKey,
      "smooths the tokens' cross-entropy, and " + NameOfChoice(type) +
          " compares answers; for doubtful preferences, simpo and dpo with "
          "`loss_type: robust` have trainer.objective.label_smoothing");
  check.Require(type != kDistill || trainer.objective().alpha() < 1, kKey,
                "smooths the tokens' cross-entropy, and distill has none "
                "unless trainer.objective.alpha is below 1");
}

// `type` is the objective for which the source is read.
void CheckSource(const std::string& key, const v1::SourceSpec& source,
                 ObjectiveType type, Checker& check) {
  const v1::Columns& columns = source.columns();
  const bool replayed = key.starts_with("replay");
  check.Require(
      columns.chosen().empty() || LearnsPreferences(type),
      key + ".columns.chosen",
      replayed ? "replay takes no pairs; name that key as `response`"
               : "needs a preference objective; set trainer.objective.type to "
                 "dpo, or name that key as `response`");
  check.Require(columns.label().empty() || type == kKto, key + ".columns.label",
                replayed ? "replay takes no preferences"
                         : "needs trainer.objective.type: kto");
  if (!LearnsPreferences(type)) return;
  for (const auto& [name, given] :
       {std::pair(".labels", !source.labels().empty()),
        {".train_on",
         !source.train_on().empty() && TrainOnOf(source) != TrainOn::kResponse},
        {".response", !source.response().empty() && type != kKto},
        {".sample", SampleKindOf(source) == SampleKind::kWindow},
        {".columns.reasoning", !columns.reasoning().empty()},
        {".columns.text", !columns.text().empty()},
        {".columns.input_ids", !columns.input_ids().empty()}}) {
    check.Require(!given, key + name,
                  "suits trainer.objective.type: sft, and not " +
                      NameOfChoice(type) + ", which compares answers");
  }
}

}  // namespace

void FillObjective(v1::JobSpec& spec) {
  if (!spec.trainer().has_objective()) return;
  const ObjectiveType type = ObjectiveOf(spec);
  v1::ObjectiveSpec filled = DefaultsOf(type);
  filled.MergeFrom(spec.trainer().objective());
  *spec.mutable_trainer()->mutable_objective() = std::move(filled);
  // Dropout would add noise to every comparison, so TRL turns it off too.
  if (type != kSft && !spec.model().has_dropout())
    spec.mutable_model()->set_dropout(0);
}

absl::Status ValidateObjective(const v1::JobSpec& spec) {
  Checker check;
  const ObjectiveType type = ObjectiveOf(spec);
  if (spec.trainer().has_objective()) {
    const v1::ObjectiveSpec& given = spec.trainer().objective();
    check.OneOf(absl::StrCat(kPrefix, "type"), given.type(),
                ChoiceNames<ObjectiveType>());
    CheckKeysApply(given, type, check);
    CheckValues(given, type, check);
  }
  CheckSmoothing(spec.trainer(), type, check);
  v1::JobSpec copy = spec;
  for (const auto& [key, source] : SourcesOf(copy))
    CheckSource(key, *source, key.starts_with("replay") ? kSft : type, check);
  return check.status();
}

bool RunsStartingModel(const v1::JobSpec& spec) {
  const auto& fraction = spec.replay().fraction();
  if (LossOf(spec.replay()) == ReplayLoss::kKl &&
      (IsAuto(fraction) || fraction.number_value() > 0 ||
       spec.replay().has_epochs()))
    return true;
  // An automatic share changes which examples meet in a step, so nobody knows
  // the mismatched answers beforehand.
  return MismatchesAnswers(spec) && IsAuto(fraction);
}

}  // namespace traind
