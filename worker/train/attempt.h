#ifndef WORKER_TRAIN_ATTEMPT_H_
#define WORKER_TRAIN_ATTEMPT_H_

#include <optional>

#include "common/base/status.h"
#include "traind/v1/job.pb.h"
#include "worker/plan/memory_plan.h"
#include "worker/train/rank_context.h"

namespace traind {

// Runs one rank's part of an attempt, up to the exported model. Rank 0 writes
// the output folder and reports the progress. If any rank is told to stop, all
// ranks save the same step and return no summary.
//
// It throws what LibTorch throws, except that a lack of memory is an error; see
// kMicroBatchLimit. `capacity` is the rank's memory, if that is known.
absl::StatusOr<std::optional<v1::Summary>> RunAttempt(
    const RankContext& rank, std::optional<Capacity> capacity);

}  // namespace traind

#endif  // WORKER_TRAIN_ATTEMPT_H_
