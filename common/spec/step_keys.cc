#include "common/spec/step_keys.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "common/spec/checker.h"
#include "common/spec/spec.h"

namespace traind {
namespace {

void CheckExamplesPerStep(const v1::JobSpec& spec, Checker& check) {
  const v1::TrainerSpec& trainer = spec.trainer();
  if (!trainer.has_examples_per_step()) {
    check.Require(!trainer.split_epochs(), "trainer.split_epochs",
                  "needs trainer.examples_per_step, as packed rows may wait "
                  "for a later step");
    return;
  }
  check.Between("trainer.examples_per_step", trainer.examples_per_step(), 1,
                1 << 20);
  check.Require(!trainer.has_batch_size(), "trainer.examples_per_step",
                "replaces batch_size; remove one of the two, as with --set "
                "trainer.batch_size=null");
  for (const auto& [key, given] :
       {std::pair("data.packing_ratio", spec.data().has_packing_ratio()),
        {"data.max_packing_ratio", spec.data().has_max_packing_ratio()}}) {
    check.Require(!given, key,
                  absl::StrCat("does not apply beside "
                               "trainer.examples_per_step, which decides what "
                               "a step holds; remove it, as with --set ",
                               key, "=null"));
  }
}

void CheckCounting(const v1::ScheduleSpec& schedule, Checker& check) {
  constexpr char kWarmup[] = "trainer.schedule.warmup_steps";
  check.Between(kWarmup, schedule.warmup_steps(), 0, 1e9);
  check.Require(!schedule.has_warmup_steps() || !schedule.has_warmup_fraction(),
                kWarmup,
                "replaces warmup_fraction; remove one of the two, as with "
                "--set trainer.schedule.warmup_fraction=null");
  constexpr char kConvention[] = "trainer.schedule.convention";
  check.OneOfOrUnset(kConvention, schedule.convention(),
                     {"traind", kTransformersConvention});
  check.Require(!FollowsTransformers(schedule) || !IsInfinite(schedule),
                kConvention, "Transformers has no infinite schedule");
}

void CheckIntervals(const v1::JobSpec& spec, Checker& check) {
  const v1::EvalSpec& eval = spec.eval();
  if (eval.has_every_epochs()) {
    check.Positive("eval.every_epochs", eval.every_epochs());
    check.Require(!eval.has_every_steps(), "eval.every_epochs",
                  "replaces every_steps; remove one of the two, as with --set "
                  "eval.every_steps=null");
  }
  const v1::CheckpointSpec& checkpoint = spec.checkpoint();
  if (checkpoint.has_every_epochs())
    check.Positive("checkpoint.every_epochs", checkpoint.every_epochs());
  check.Require(!checkpoint.keep_all() || !checkpoint.has_keep(),
                "checkpoint.keep_all",
                "replaces keep; remove one of the two, as with --set "
                "checkpoint.keep=null");
}

}  // namespace

std::optional<int64_t> StepNamedBy(std::string_view choice) {
  int64_t step = 0;
  if (!std::ranges::all_of(choice, absl::ascii_isdigit) ||
      !absl::SimpleAtoi(choice, &step) || step == 0)
    return std::nullopt;
  return step;
}

void CheckCheckpointChoice(std::string_view key, std::string_view choice,
                           Checker& check) {
  check.Require(
      choice.empty() || choice == kLastCheckpoint ||
          choice == kBestCheckpoint || choice == kPreAnnealCheckpoint ||
          StepNamedBy(choice).has_value(),
      key,
      absl::StrCat("expected last, best, pre_anneal or the number of a step, "
                   "found '",
                   choice, "'"));
}

void CheckStepKeys(const v1::JobSpec& spec, Checker& check) {
  CheckExamplesPerStep(spec, check);
  CheckCounting(spec.trainer().schedule(), check);
  CheckIntervals(spec, check);
}

}  // namespace traind
