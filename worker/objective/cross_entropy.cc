#include "worker/objective/cross_entropy.h"

#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>

#include "worker/device/memory.h"
#include "worker/objective/objectives.h"
#include "worker/objective/replay_targets.h"

namespace traind {

at::Tensor CrossEntropy::ForwardBackward(const MicroBatch& micro_batch,
                                         TrainOptions options) const {
  TokenBatch batch;
  HeadOptions head{.label_smoothing =
                       context_.spec.trainer().label_smoothing()};
  // Says for each target if it is replayed.
  std::vector<uint8_t> replayed;
  if (context_.starting_model == nullptr && context_.teacher == nullptr) {
    // The order decides the last bits, and released jobs have this one.
    for (const StepExample& one : micro_batch) {
      batch.Append(one.example, one.key);
      replayed.resize(batch.targets.size(), one.replayed);
    }
    if (micro_batch.empty()) batch = TokenBatch::Filler();
  } else {
    batch = TokensOf(micro_batch, /*replayed=*/false);
    head.soft_targets = Teach(batch);
    replayed.resize(batch.targets.size(), false);
    AppendReplayed(context_, micro_batch, batch, head);
    replayed.resize(batch.targets.size(), true);
  }
  const Decoder& model = context_.model;
  ForwardResult forward = model.Forward(batch, options);
  const TargetScores scores = model.HeadForwardBackward(forward, head);
  const at::Tensor losses = scores.losses.to(at::kDouble);
  model.Backward(forward);
  const at::Tensor flags =
      Upload(at::tensor(replayed, at::kByte), losses.device());
  return at::stack({losses.sum(), losses.masked_fill(flags.eq(0), 0).sum(),
                    scores.hits.sum(at::kDouble)});
}

void CrossEntropy::WriteMetrics(std::span<const double> sums,
                                v1::StepMetrics& metrics) const {
  const int64_t replayed = metrics.replay_trained_tokens();
  const int64_t fresh = metrics.trained_tokens() - replayed;
  if (fresh > 0)
    metrics.set_new_loss((sums[kLoss] - sums[kReplayLoss]) / fresh);
  if (replayed > 0) metrics.set_replay_loss(sums[kReplayLoss] / replayed);
  if (metrics.trained_tokens() > 0)
    metrics.set_token_accuracy(sums[kHits] / metrics.trained_tokens());
}

std::unique_ptr<Objective> CreateCrossEntropy(const ObjectiveContext& context) {
  return std::make_unique<CrossEntropy>(context);
}

}  // namespace traind
