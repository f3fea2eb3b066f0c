// Chooses the shares of `replay.fraction: auto`. docs/continual.md gives the
// reasons.
#ifndef WORKER_TRAIN_REPLAY_SHARE_H_
#define WORKER_TRAIN_REPLAY_SHARE_H_

#include <cstdint>
#include <string>

#include "traind/v1/checkpoint.pb.h"

namespace traind {

// Returns the share that keeps the forgetting within the budget at every
// evaluation. It serves a job that may end at any of them.
double ShareToHoldBudget(const v1::ReplaySpec& replay, double share,
                         double forgetting);

// Adds an evaluation to the curve, and drops the points that no longer count.
void ExtendCurve(int64_t step, double forgetting, int64_t total_steps,
                 v1::ForgettingCurve& curve);

// Returns the forgetting that the curve is heading for at the last step.
double ExpectedForgetting(const v1::ForgettingCurve& curve,
                          int64_t total_steps);

// Returns the share that brings the forgetting within the budget by the last
// step. The curve ends with the current evaluation.
double ShareToEndWithinBudget(const v1::ReplaySpec& replay, double share,
                              const v1::ForgettingCurve& curve,
                              int64_t total_steps);

struct ShareDecision {
  // Returns the line for the log. The stream had the share `before`, and has
  // `after` from `position` on.
  std::string Describe(const v1::ReplaySpec& replay, double before,
                       double after, int64_t position) const;

  double share;
  // These are the forgetting now, and the one that is held against the budget.
  double forgetting, expected;
  // Is true if the budget is for the job's end, and not for every evaluation.
  bool to_the_end;
};

// Applies the rule that suits the job, after an evaluation that the manifest's
// summary has. It extends the manifest's curve.
ShareDecision DecideShare(const v1::JobSpec& spec, double share, int64_t step,
                          int64_t total_steps, v1::Manifest& manifest);

}  // namespace traind

#endif  // WORKER_TRAIN_REPLAY_SHARE_H_
