// Brings the model, the optimizer and the TrainState to where an attempt
// begins.
#ifndef WORKER_TRAIN_RESTORE_H_
#define WORKER_TRAIN_RESTORE_H_

#include "common/base/status.h"
#include "worker/optim/optimizer.h"
#include "worker/train/rank_context.h"
#include "worker/train/train_state.h"

namespace traind {

// Loads or initializes the model that the spec names. Of a job with a
// checkpoint, it loads only frozen weights, with the adapter that the job
// started from. All ranks call it, and it fails unless they have read the same
// files.
absl::StatusOr<TrainState> RestoreStart(const RankContext& rank,
                                        Optimizer& optimizer);

// Follows RestoreStart, and loads the rank's checkpoint, if it has one, into
// `optimizer` and its parameters.
absl::Status RestoreCheckpoint(const RankContext& rank, Optimizer& optimizer);

// Loads the checkpoint of the step that `eval.keep_best` chose, unless that is
// the last one. It returns the manifest of the weights that the model then has.
absl::StatusOr<v1::Manifest> RestoreBestStep(const RankContext& rank,
                                             Optimizer& optimizer,
                                             TrainState& state);

}  // namespace traind

#endif  // WORKER_TRAIN_RESTORE_H_
