// Reads and checks the keys that say what a step holds, how a schedule counts
// steps, and which steps are evaluated, saved and kept.
#ifndef COMMON_SPEC_STEP_KEYS_H_
#define COMMON_SPEC_STEP_KEYS_H_

#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>

#include "traind/v1/spec.pb.h"

namespace traind {

class Checker;

inline constexpr char kTransformersConvention[] = "transformers";
inline constexpr char kLastCheckpoint[] = "last";
inline constexpr char kBestCheckpoint[] = "best";
inline constexpr char kPreAnnealCheckpoint[] = "pre_anneal";

inline bool FollowsTransformers(const v1::ScheduleSpec& schedule) {
  return schedule.convention() == kTransformersConvention;
}

// Returns true if the job also evaluates between its first and its last step.
inline bool HasInterval(const v1::EvalSpec& eval) {
  return eval.has_every_steps() || eval.has_every_epochs();
}

// Returns how many of the newest checkpoints the job keeps.
inline int KeptCheckpoints(const v1::CheckpointSpec& checkpoint) {
  return checkpoint.keep_all() ? std::numeric_limits<int>::max()
                               : checkpoint.keep();
}

// Returns the step that a value of `model.checkpoint` names by its number.
std::optional<int64_t> StepNamedBy(std::string_view choice);

// Checks a value of `model.checkpoint`, or of the flag that `key` names.
void CheckCheckpointChoice(std::string_view key, std::string_view choice,
                           Checker& check);

void CheckStepKeys(const v1::JobSpec& spec, Checker& check);

}  // namespace traind

#endif  // COMMON_SPEC_STEP_KEYS_H_
