#include "common/spec/training_defaults.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/spec/choices.h"
#include "common/spec/optimizer_spec.h"
#include "common/spec/spec.h"
#include "common/spec/step_keys.h"

namespace traind {
namespace {

constexpr double kFixedWarmup = 0.01;

// With fewer steps than this, a job is useless.
constexpr double kLeastSteps = 15;
// A third pass over varied examples already raises the held-out loss.
constexpr double kUsualPasses = 2;
// Only a job that would otherwise be useless makes this many passes.
constexpr double kMostPasses = 8;
constexpr double kLeastSamplesPerStep = 4;
constexpr double kMostTokensPerStep = 4 << 20;
// Steps of this many rows are the same on all GPUs of a node as on one.
constexpr double kLeastRows = 8;

double FixedRate(const v1::JobSpec& spec) {
  const v1::ModelSpec& model = spec.model();
  if (model.has_config()) return 3e-4;
  // The rate for all weights is TRL's.
  if (LearnsPreferences(ObjectiveOf(spec)))
    return model.has_lora() ? 1e-5 : 1e-6;
  return model.has_lora() ? 2e-4 : 2e-5;
}

bool HasStepSize(const v1::TrainerSpec& trainer) {
  return trainer.has_batch_size() || trainer.has_examples_per_step();
}

// A step that counts examples takes no packing ratio.
bool LacksPacking(const v1::JobSpec& spec) {
  return !spec.data().has_packing_ratio() &&
         !spec.trainer().has_examples_per_step();
}

// Returns true if the spec says what a step holds and at what rate, or plans a
// run from fresh weights. Its values were found with the fixed defaults around
// them, and would mean something else beside chosen ones.
bool PlansItsSteps(const v1::JobSpec& spec) {
  const v1::DataSpec& data = spec.data();
  const v1::TrainerSpec& trainer = spec.trainer();
  if (spec.model().has_config() && data.has_max_seq_len() && HasLength(trainer))
    return true;
  return HasStepSize(trainer) && trainer.has_learning_rate() &&
         (data.has_max_seq_len() || !LacksPacking(spec));
}

// A job that goes on from before the annealing is at its constant rate already.
bool GoesOn(const v1::JobSpec& spec) {
  return IsInfinite(spec.trainer().schedule()) && FromPreAnneal(spec.model());
}

// Leaves open what follows from a rate or a warm-up that is still open.
void FillSchedule(v1::JobSpec& spec) {
  const v1::TrainerSpec& trainer = spec.trainer();
  v1::ScheduleSpec& schedule = *spec.mutable_trainer()->mutable_schedule();
  if (schedule.type().empty()) schedule.set_type("cosine");
  const ScheduleType type = TypeOf(schedule);
  if (FollowsTransformers(schedule) && !IsInfinite(schedule)) {
    if (!HasWarmup(schedule)) schedule.set_warmup_fraction(0);
    if (!schedule.has_min_learning_rate() && type != ScheduleType::kConstant)
      schedule.set_min_learning_rate(0);
  }
  if (trainer.has_learning_rate() && !schedule.has_min_learning_rate() &&
      type != ScheduleType::kConstant)
    schedule.set_min_learning_rate(trainer.learning_rate() / 10);
  if (type == ScheduleType::kWsd && !schedule.has_decay_fraction())
    schedule.set_decay_fraction(0.1);
  if (!IsInfinite(schedule)) return;
  if (GoesOn(spec) && !HasWarmup(schedule)) schedule.set_warmup_fraction(0);
  if (!schedule.has_cooldown_fraction())
    schedule.set_cooldown_fraction(GoesOn(spec) ? 0 : 0.25);
  // After `warmup_steps`, that share depends on the job's length, and stays
  // open.
  if (schedule.has_warmup_fraction() && !schedule.has_constant_fraction()) {
    schedule.set_constant_fraction(std::max(
        0.0, 0.9 - schedule.warmup_fraction() - schedule.cooldown_fraction()));
  }
  if (trainer.has_learning_rate() && !schedule.has_constant_learning_rate()) {
    schedule.set_constant_learning_rate(
        (trainer.learning_rate() + schedule.min_learning_rate()) / 2);
  }
  if (type == ScheduleType::kInfiniteInverseSqrt && !schedule.has_timescale())
    schedule.set_timescale(1);
}

// Returns the greatest power of two up to `value`, and at least 1.
double PowerOfTwoUpTo(double value) {
  return std::ldexp(1, std::ilogb(std::max(1.0, value)));
}

double PowerOfTwoNear(double value) { return PowerOfTwoUpTo(1.4 * value); }

// The result reads well, and hides the last bits in which machines may differ.
double TwoDigits(double value) {
  return std::strtod(absl::StrFormat("%.1e", value).c_str(), nullptr);
}

std::string Count(double number, std::string_view noun) {
  const double whole = std::max(1.0, std::round(number));
  return absl::StrFormat("%.0f %s%s", whole, noun, whole == 1 ? "" : "s");
}

// Chooses the keys in turn. Each takes those before it as settled.
class Chooser {
 public:
  Chooser(const SizeFacts& facts, v1::JobSpec& spec)
      : facts_(facts),
        spec_(spec),
        trainer_(*spec.mutable_trainer()),
        fresh_(spec.model().has_config()),
        batch_given_(HasStepSize(trainer_)),
        tuned_(batch_given_ &&
               (trainer_.has_learning_rate() || HasLength(trainer_))),
        full_row_(std::max(1.0, RowLengthOf(spec) / facts.mean_length)) {}

  std::vector<ChosenValue> Choose() && {
    if (!batch_given_) ChooseBatch();
    if (LacksPacking(spec_)) ChoosePacking();
    if (!HasLength(trainer_)) ChoosePasses();
    if (!trainer_.has_learning_rate()) ChooseRate();
    if (!HasWarmup(trainer_.schedule())) ChooseWarmup();
    FillSchedule(spec_);
    return std::move(chosen_);
  }

 private:
  // Returns the job's samples. It assumes `passes` unless the spec tells.
  double Samples(double passes) const {
    if (trainer_.has_train_tokens())
      return trainer_.train_tokens() / facts_.mean_length;
    return facts_.samples *
           (trainer_.has_epochs() ? trainer_.epochs() : passes);
  }

  bool HasLongSamples() const { return facts_.mean_length >= 512; }

  // Counts the samples that the spec's packing puts in a row.
  double SamplesPerRow() const {
    const v1::DataSpec& data = spec_.data();
    if (data.packing_ratio().has_number_value())
      return std::min(full_row_, data.packing_ratio().number_value());
    return data.has_max_packing_ratio()
               ? std::min(full_row_, data.max_packing_ratio())
               : full_row_;
  }

  // Needs the batch, and assumes one pass while the length is open.
  double Steps() const {
    if (trainer_.has_train_steps()) return trainer_.train_steps();
    if (!trainer_.has_examples_per_step())
      return Samples(1) / (trainer_.batch_size() * SamplesPerRow());
    const double examples = trainer_.examples_per_step();
    return trainer_.split_epochs() ? Samples(1) / facts_.samples *
                                         std::ceil(facts_.samples / examples)
                                   : Samples(1) / examples;
  }

  // Both a step's samples and the number of steps grow as the root of the data.
  double WantedSamplesPerStep() const {
    const double all = Samples(kUsualPasses);
    const double root = std::sqrt(std::min<double>(facts_.samples, all));
    // A long sample says more, and fresh weights need more updates.
    const bool halved = fresh_ || HasLongSamples();
    double wanted = std::min(
        {std::max(kLeastSamplesPerStep, root / (halved ? 4 : 2)),
         all / (1.5 * kLeastSteps), kMostTokensPerStep / facts_.mean_length});
    // A short trial on much data must not take the steps of the whole run.
    if (trainer_.has_train_steps())
      wanted = std::min(wanted, std::max(8.0, trainer_.train_steps() / 4.0));
    return PowerOfTwoUpTo(wanted);
  }

  void ChooseBatch() {
    const double wanted = WantedSamplesPerStep();
    double rows = PowerOfTwoNear(wanted / SamplesPerRow());
    if (!spec_.data().has_packing_ratio())
      rows = std::max(rows, std::min(wanted, kLeastRows));
    const int ranks = spec_.resources().ranks();
    trainer_.set_batch_size(std::max(static_cast<int>(rows), ranks));
    chosen_.push_back(
        {"trainer.batch_size", int64_t{trainer_.batch_size()},
         rows < ranks
             ? "one row for each rank"
             : absl::StrCat("an epoch has ", Count(facts_.samples, "sample"),
                            " of about ", Count(facts_.mean_length, "token"))});
  }

  void ChoosePacking() {
    const double ratio = WantedSamplesPerStep() / trainer_.batch_size();
    const bool fill = batch_given_
                          ? trainer_.has_train_steps() || Steps() >= kLeastSteps
                          : full_row_ <= 1.5 * ratio;
    google::protobuf::Value& value =
        *spec_.mutable_data()->mutable_packing_ratio();
    if (fill) {
      value.set_string_value("auto");
      chosen_.push_back({"data.packing_ratio", "auto", "it fills the rows"});
      return;
    }
    value.set_number_value(std::floor(std::clamp(ratio, 1.0, full_row_)));
    chosen_.push_back(
        {"data.packing_ratio", value.number_value(),
         absl::StrCat(
             Count(value.number_value() * trainer_.batch_size(), "sample"),
             " a step, as fuller rows would leave fewer steps")});
  }

  void ChoosePasses() {
    const double steps = Steps();
    double passes = 1;
    if (!batch_given_ || std::ceil(steps) < kLeastSteps) {
      passes = fresh_ ? std::min(10.0, std::ceil(1000 / steps))
                      : std::min(kUsualPasses, std::ceil(500 / steps));
      // A single window may hold all the texts of a small file.
      const double most = HasLongSamples() ? kLeastSteps : kMostPasses;
      passes = std::max(passes, std::min(most, std::ceil(kLeastSteps / steps)));
    }
    trainer_.set_epochs(passes);
    chosen_.push_back(
        {"trainer.epochs", passes,
         absl::StrCat("one pass has about ", Count(steps, "step"))});
  }

  // Adam moves each weight by about the rate, so a layer's output moves in
  // proportion to its width, and the rate must fall as the width grows.
  double RateForAdam() const {
    const double width = facts_.hidden_size;
    if (fresh_) return std::min(3e-3, 0.8 / width);
    // A short job has to get as far in fewer steps.
    const double haste = std::clamp(std::pow(1000 / Steps(), 0.25), 1.0, 2.0);
    const double full = haste * 0.04 / width;
    if (!spec_.model().has_lora()) return std::min(1e-3, full);
    // An adapter's update grows with its alpha, which rsLoRA multiplies.
    const v1::LoraSpec& lora = spec_.model().lora();
    const double alpha =
        lora.alpha() * (lora.use_rslora() ? std::sqrt(lora.r()) : 1);
    return std::min(1e-3, 10 * full) / std::sqrt(std::max(1.0, alpha / 32));
  }

  std::pair<double, std::string> Rate() const {
    if (GoesOn(spec_) && facts_.earlier.has_learning_rate())
      return {facts_.earlier.learning_rate(), "that of the earlier job"};
    if (LearnsPreferences(ObjectiveOf(spec_)) && !fresh_)
      return {FixedRate(spec_), "the usual one for preferences"};
    if (tuned_) return {FixedRate(spec_), "the usual one beside a given batch"};
    const std::string family =
        OptimizerType::Of(trainer_.optimizer().type()).family;
    if (family != "adam" && family != "adamw") {
      return {FixedRate(spec_),
              "a cautious one for Adam; give one that suits " + family};
    }
    return {TwoDigits(RateForAdam()),
            absl::StrCat(fresh_                     ? "for fresh weights"
                         : spec_.model().has_lora() ? "for LoRA on a model"
                                                    : "for a model",
                         " of width ", facts_.hidden_size, " and about ",
                         Count(Steps(), "step"))};
  }

  void ChooseRate() {
    auto [rate, reason] = Rate();
    v1::ScheduleSpec& schedule = *trainer_.mutable_schedule();
    const v1::ScheduleSpec& earlier = facts_.earlier.schedule();
    if (GoesOn(spec_) && earlier.has_constant_learning_rate() &&
        !schedule.has_constant_learning_rate() &&
        schedule.min_learning_rate() <= earlier.constant_learning_rate()) {
      schedule.set_constant_learning_rate(earlier.constant_learning_rate());
    }
    const double least = std::max(schedule.min_learning_rate(),
                                  schedule.constant_learning_rate());
    if (rate < least) {
      rate = least;
      reason = "the least that trainer.schedule allows";
    }
    if (schedule.has_constant_learning_rate() &&
        !schedule.has_min_learning_rate() &&
        schedule.constant_learning_rate() < rate / 10) {
      schedule.set_min_learning_rate(schedule.constant_learning_rate() / 10);
    }
    trainer_.set_learning_rate(rate);
    chosen_.push_back({"trainer.learning_rate", rate, std::move(reason)});
  }

  void ChooseWarmup() {
    v1::ScheduleSpec& schedule = *trainer_.mutable_schedule();
    const double wanted =
        tuned_ ? kFixedWarmup
               : std::clamp(TwoDigits((fresh_ ? 3 : 1.5) / std::sqrt(Steps())),
                            kFixedWarmup, 0.1);
    // The phases that the spec gives keep their steps, and leave some to
    // anneal.
    const double left = 1 - schedule.decay_fraction() -
                        schedule.cooldown_fraction() -
                        schedule.constant_fraction();
    const double share =
        std::min(wanted, left < 1e-9 ? 0 : TwoDigits(left / 2));
    schedule.set_warmup_fraction(share);
    chosen_.push_back({"trainer.schedule.warmup_fraction", share,
                       share < wanted
                           ? "the schedule's other phases leave no more"
                       : tuned_ ? "the usual one beside a given batch"
                                : "for about " + Count(Steps(), "step")});
  }

  const SizeFacts& facts_;
  v1::JobSpec& spec_;
  v1::TrainerSpec& trainer_;
  const bool fresh_;
  const bool batch_given_;
  // Is true if the user has set the keys around the rate and the warm-up.
  const bool tuned_;
  // Counts the samples that fill a row.
  const double full_row_;
  std::vector<ChosenValue> chosen_;
};

}  // namespace

void FillKnownDefaults(v1::JobSpec& spec) {
  v1::DataSpec& data = *spec.mutable_data();
  if (data.has_max_packing_ratio() && LacksPacking(spec))
    data.mutable_packing_ratio()->set_string_value("auto");
  PlansItsSteps(spec) ? FillFixedDefaults(spec) : FillSchedule(spec);
}

void FillFixedDefaults(v1::JobSpec& spec) {
  if (LacksPacking(spec))
    spec.mutable_data()->mutable_packing_ratio()->set_string_value("auto");
  v1::TrainerSpec& trainer = *spec.mutable_trainer();
  if (!HasStepSize(trainer)) trainer.set_batch_size(kFixedBatchSize);
  if (!HasLength(trainer)) trainer.set_epochs(1);
  if (!trainer.has_learning_rate()) trainer.set_learning_rate(FixedRate(spec));
  if (!HasWarmup(trainer.schedule()) && !GoesOn(spec) &&
      !FollowsTransformers(trainer.schedule()))
    trainer.mutable_schedule()->set_warmup_fraction(kFixedWarmup);
  FillSchedule(spec);
}

void FillSavedDefaults(const v1::JobSpec& saved, v1::JobSpec& spec) {
  if (LacksPacking(spec) && saved.data().has_packing_ratio()) {
    *spec.mutable_data()->mutable_packing_ratio() =
        saved.data().packing_ratio();
  }
  const v1::TrainerSpec& before = saved.trainer();
  v1::TrainerSpec& trainer = *spec.mutable_trainer();
  if (!HasStepSize(trainer) && before.has_batch_size())
    trainer.set_batch_size(before.batch_size());
  if (!HasLength(trainer) && before.has_epochs())
    trainer.set_epochs(before.epochs());
  if (!trainer.has_learning_rate() && before.has_learning_rate())
    trainer.set_learning_rate(before.learning_rate());
  v1::ScheduleSpec schedule = before.schedule();
  if (HasWarmup(trainer.schedule())) {
    schedule.clear_warmup_fraction();
    schedule.clear_warmup_steps();
  }
  schedule.MergeFrom(trainer.schedule());
  *trainer.mutable_schedule() = std::move(schedule);
  if (!spec.replay().has_generate()) return;
  v1::GenerateSpec& generate = *spec.mutable_replay()->mutable_generate();
  const v1::GenerateSpec& generated = saved.replay().generate();
  if (!generate.has_samples() && generated.has_samples())
    generate.set_samples(generated.samples());
  if (!generate.has_max_tokens() && generated.has_max_tokens())
    generate.set_max_tokens(generated.max_tokens());
}

std::vector<ChosenValue> ChooseDefaults(const SizeFacts& facts,
                                        v1::JobSpec& spec) {
  return Chooser(facts, spec).Choose();
}

}  // namespace traind
