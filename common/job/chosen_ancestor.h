// Finds the model of an earlier job that `model.checkpoint` or `--checkpoint`
// chooses.
#ifndef COMMON_JOB_CHOSEN_ANCESTOR_H_
#define COMMON_JOB_CHOSEN_ANCESTOR_H_

#include <string_view>

#include "common/job/ancestor.h"

namespace traind {

// Returns false if `choice` asks only for what a path gives without one.
bool ChoosesCheckpoint(std::string_view choice);

// Is FindAncestor for a `choice` that CheckCheckpointChoice accepts. If the
// job's result was made at the chosen step, it takes that result. An error
// lists the steps that can be chosen.
absl::StatusOr<Ancestor> FindChosenAncestor(const Path& path,
                                            std::string_view choice);

}  // namespace traind

#endif  // COMMON_JOB_CHOSEN_ANCESTOR_H_
