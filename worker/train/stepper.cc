#include "worker/train/stepper.h"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "worker/dist/pulse.h"

namespace traind {
namespace {

using Reduction = ProcessGroup::Reduction;

// Leaves the gradient of the summed loss of all ranks in the rank's shard.
// Returns the rank's own summed loss.
absl::StatusOr<double> ComputeGradients(const Stepper& stepper,
                                        const StepBatch& batch) {
  const std::vector<at::Tensor> buckets =
      stepper.model.parameters().OfBuckets(&Bucket::gradients);
  for (const at::Tensor& bucket : buckets) bucket.zero_();
  const at::Tensor loss =
      at::zeros({}, at::device(buckets[0].device()).dtype(at::kDouble));
  for (const TokenBatch& micro_batch : batch.micro_batches) {
    loss.add_(stepper.model.Train(micro_batch).sum(at::kDouble));
    NoteProgress();
  }
  RETURN_IF_ERROR(stepper.trainer.shard_optimizer()
                      ? stepper.group.ReduceToShards(buckets)
                      : stepper.group.AllReduce(buckets, Reduction::kSum));
  return loss.item<double>();
}

absl::StatusOr<StepResult> AddUp(ProcessGroup& group, const StepBatch& batch,
                                 double loss, Orders orders) {
  ASSIGN_OR_RETURN(
      const std::vector<double> sums,
      group.AllReduce(
          std::vector{1.0 * orders.stop, 1.0 * orders.save,
                      1.0 * orders.writing, 1.0 * batch.rows,
                      1.0 * batch.samples, 1.0 * batch.replay_samples,
                      1.0 * batch.tokens, 1.0 * batch.trained_tokens,
                      1.0 * batch.replay_trained_tokens, loss},
          Reduction::kSum));
  auto next = sums.begin();
  StepResult result;
  result.orders.stop = *next++ > 0;
  result.orders.save = *next++ > 0;
  result.orders.writing = *next++ > 0;
  result.rows = *next++;
  v1::StepMetrics& metrics = result.metrics;
  metrics.set_samples(*next++);
  metrics.set_replay_samples(*next++);
  metrics.set_tokens(*next++);
  metrics.set_trained_tokens(*next++);
  metrics.set_replay_trained_tokens(*next++);
  metrics.set_loss(*next / metrics.trained_tokens());
  return result;
}

}  // namespace

absl::StatusOr<StepResult> Stepper::Step(
    const StepBatch& batch, double learning_rate,
    absl::FunctionRef<Orders()> poll) const {
  ASSIGN_OR_RETURN(const double loss, ComputeGradients(*this, batch));
  ASSIGN_OR_RETURN(StepResult result, AddUp(group, batch, loss, poll()));
  v1::StepMetrics& metrics = result.metrics;

  // The division by the trained tokens and the clipping are one factor, which
  // the optimizer applies as it reads the gradients.
  ASSIGN_OR_RETURN(const GradientNorms norms, optimizer.MeasureGradients());
  double scale = 1.0 / metrics.trained_tokens();
  const double norm = scale * norms.total;
  metrics.set_grad_norm(norm);
  metrics.set_learning_rate(learning_rate);
  // All ranks have the same norm and loss, so they skip together.
  metrics.set_skipped(!std::isfinite(norm) || !std::isfinite(metrics.loss()));
  if (metrics.skipped()) return result;
  const double limit = trainer.max_grad_norm();
  if (limit > 0) scale *= std::min(1.0, limit / (norm + 1e-6));
  RETURN_IF_ERROR(optimizer.Step(learning_rate, scale, norms));
  return result;
}

}  // namespace traind
