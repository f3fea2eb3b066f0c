// Brings the model, the optimizer and the TrainState to where an attempt
// begins.
#ifndef WORKER_TRAIN_RESTORE_H_
#define WORKER_TRAIN_RESTORE_H_

#include "common/base/status.h"
#include "worker/optim/optimizer.h"
#include "worker/train/rank_context.h"
#include "worker/train/train_state.h"

namespace traind {

// Loads the rank's checkpoint into `optimizer` and its parameters. Without a
// checkpoint, it loads or initializes the model that the spec names. All ranks
// call it, and it fails unless they have read the same files.
absl::StatusOr<TrainState> Restore(const RankContext& rank,
                                   Optimizer& optimizer);

// Loads the checkpoint of the step that `eval.keep_best` chose, unless that is
// the last one. It returns the manifest of the weights that the model then has.
absl::StatusOr<v1::Manifest> RestoreBestStep(const RankContext& rank,
                                             Optimizer& optimizer,
                                             TrainState& state);

}  // namespace traind

#endif  // WORKER_TRAIN_RESTORE_H_
