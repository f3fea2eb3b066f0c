// Chooses the shares of `replay.fraction: auto`. docs/continual.md gives the
// reasons.
#ifndef WORKER_TRAIN_REPLAY_SHARE_H_
#define WORKER_TRAIN_REPLAY_SHARE_H_

#include <cstdint>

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

}  // namespace traind

#endif  // WORKER_TRAIN_REPLAY_SHARE_H_
