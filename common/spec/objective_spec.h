// Fills in and checks the keys of `trainer.objective`.
#ifndef COMMON_SPEC_OBJECTIVE_SPEC_H_
#define COMMON_SPEC_OBJECTIVE_SPEC_H_

#include "common/base/status.h"
#include "traind/v1/spec.pb.h"

namespace traind {

// Fills in the objective's own keys, and the dropout that goes with it. A spec
// without an objective stays as it is.
void FillObjective(v1::JobSpec& spec);

// Checks a completed spec's objective, and that its sources suit it.
absl::Status ValidateObjective(const v1::JobSpec& spec);

// Returns true if the job estimates KTO's divergence in every step, from each
// prompt with another example's answer.
inline bool MismatchesAnswers(const v1::JobSpec& spec) {
  return spec.trainer().objective().loss_type() == "kto";
}

// Returns true if the job runs its starting model beside the one in training.
bool RunsStartingModel(const v1::JobSpec& spec);

}  // namespace traind

#endif  // COMMON_SPEC_OBJECTIVE_SPEC_H_
