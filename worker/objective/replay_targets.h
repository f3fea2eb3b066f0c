// Adds replayed examples to the micro-batches of any objective.
#ifndef WORKER_OBJECTIVE_REPLAY_TARGETS_H_
#define WORKER_OBJECTIVE_REPLAY_TARGETS_H_

#include "worker/objective/objective.h"

namespace traind {

// Returns the replayed or the new examples of a micro-batch.
inline TokenBatch TokensOf(const MicroBatch& micro_batch, bool replayed) {
  TokenBatch batch;
  for (const StepExample& one : micro_batch) {
    if (one.replayed == replayed) batch.Append(one.example, one.key);
  }
  return batch;
}

// Appends the replayed examples to `batch`, which has the new ones. Under
// `replay.loss: kl`, it runs the starting model on them and makes that their
// teacher, so it must come before the forward pass. An empty batch becomes the
// filler.
inline void AppendReplayed(const ObjectiveContext& context,
                           const MicroBatch& micro_batch, TokenBatch& batch,
                           HeadOptions& head) {
  if (context.starting_model != nullptr &&
      LossOf(context.spec.replay()) == ReplayLoss::kKl) {
    head.soft_targets.push_back(
        {.first = std::ssize(batch.targets),
         .teacher = context.starting_model->Teach(
             TokensOf(micro_batch, /*replayed=*/true))});
  }
  for (const StepExample& one : micro_batch) {
    if (one.replayed) batch.Append(one.example, one.key);
  }
  if (batch.size() == 0) batch = TokenBatch::Filler();
}

}  // namespace traind

#endif  // WORKER_OBJECTIVE_REPLAY_TARGETS_H_
