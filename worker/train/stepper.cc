#include "worker/train/stepper.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>

#include <cmath>
#include <span>
#include <vector>

#include "worker/device/memory.h"
#include "worker/dist/progress_counters.h"

namespace traind {
namespace {

// The places of a step's sums over all ranks, in one tensor of doubles.
enum Total {
  kLoss,
  kReplayLoss,
  kStop,
  kSave,
  kWriting,
  kRows,
  kFlops,
  kSamples,
  kReplaySamples,
  kTokens,
  kTrainedTokens,
  kReplayTrainedTokens,
  kTotals,
};

// Overlaps the ranks' communication with the passes. Each layer of the first
// pass waits only for its own weights. Each bucket is summed as soon as the
// last pass is done with it. All ranks take the buckets from the last to the
// first, even with no work of their own.
class Communicator : public PassObserver {
 public:
  explicit Communicator(const Stepper& stepper)
      : stepper_(stepper), waiting_(stepper.model.parameters().buckets()) {}

  void ExpectLastMicroBatch() { last_ = true; }

  void BeginForward() override { stepper_.clock.Enter(PhaseClock::kForward); }
  void BeginBackward() override { stepper_.clock.Enter(PhaseClock::kBackward); }
  void AwaitWeights(int64_t end_block) override {
    if (stepper_.group.pending_all_gathers() == 0) return;
    stepper_.clock.Enter(PhaseClock::kReduce);
    gathered_.Update(stepper_.optimizer.AwaitWeights(end_block));
    BeginForward();
  }
  void FinishGradients(const Parameter& first) override {
    if (last_) StartFrom(first.first_block);
  }

  absl::Status Finish() {
    RETURN_IF_ERROR(gathered_);
    stepper_.clock.Enter(PhaseClock::kReduce);
    StartFrom(0);
    return stepper_.group.FinishReduces();
  }

 private:
  void StartFrom(int64_t block) {
    while (!waiting_.empty() && waiting_.back().first_block >= block) {
      stepper_.group.StartReduce(waiting_.back().gradients,
                                 stepper_.trainer.shard_optimizer());
      waiting_ = waiting_.first(waiting_.size() - 1);
    }
  }

  const Stepper& stepper_;
  std::span<const Bucket> waiting_;
  bool last_ = false;
  absl::Status gathered_;
};

// Leaves the gradient of the summed loss of all ranks in the rank's shard.
// Returns the loss of each of the rank's targets, by micro-batch.
absl::StatusOr<std::vector<at::Tensor>> ComputeGradients(
    const Stepper& stepper, const StepBatch& batch) {
  Communicator communicator(stepper);
  if (batch.micro_batches.empty()) {
    communicator.BeginBackward();
    for (const Bucket& bucket : stepper.model.parameters().buckets())
      bucket.gradients.zero_();
  }
  std::vector<at::Tensor> losses;
  for (const TokenBatch& micro_batch : batch.micro_batches) {
    if (&micro_batch == &batch.micro_batches.back())
      communicator.ExpectLastMicroBatch();
    losses.push_back(stepper.model.Train(
        micro_batch, {.recompute = stepper.trainer.recompute(),
                      .observer = &communicator,
                      .accumulate = !losses.empty()}));
    NoteProgress();
  }
  RETURN_IF_ERROR(communicator.Finish());
  return losses;
}

// Returns this rank's part of each Total, on the device.
at::Tensor OwnTotals(const StepBatch& batch,
                     const std::vector<at::Tensor>& losses, ControlFlags orders,
                     c10::Device device) {
  std::vector<double> host(kTotals);
  host[kStop] = orders.stop;
  host[kSave] = orders.save;
  host[kWriting] = orders.writing;
  host[kRows] = batch.rows;
  host[kFlops] = batch.flops;
  host[kSamples] = batch.samples;
  host[kReplaySamples] = batch.replay_samples;
  host[kTokens] = batch.tokens;
  host[kTrainedTokens] = batch.trained_tokens;
  host[kReplayTrainedTokens] = batch.replay_trained_tokens;
  // The same copy says which targets are replayed.
  host.insert(host.end(), batch.replayed.begin(), batch.replayed.end());
  const at::Tensor uploaded = Upload(at::tensor(host, at::kDouble), device);
  at::Tensor totals = uploaded.slice(0, 0, kTotals);
  if (batch.replayed.empty()) return totals;
  const at::Tensor each = at::cat(losses).to(at::kDouble);
  totals[kLoss].copy_(each.sum());
  totals[kReplayLoss].copy_(
      each.masked_fill_(uploaded.slice(0, kTotals).eq(0), 0).sum());
  return totals;
}

// Returns the factor that turns the summed gradients into the clipped mean. It
// is NaN if the step must be skipped. `norm` is that of the mean.
at::Tensor GradientScale(const at::Tensor& totals, const at::Tensor& norm,
                         double max_grad_norm) {
  at::Tensor scale = totals[kTrainedTokens].reciprocal();
  if (max_grad_norm > 0)
    scale.mul_(norm.add(1e-6).reciprocal_().mul_(max_grad_norm).clamp_max_(1));
  // Times zero, a finite number gives zero and any other gives NaN.
  return scale.add_(norm.add(totals[kLoss]).mul_(0));
}

StepResult ResultOf(const double* totals) {
  StepResult result{.rows = static_cast<int64_t>(totals[kRows]),
                    .flops = totals[kFlops],
                    .orders = {.stop = totals[kStop] > 0,
                               .save = totals[kSave] > 0,
                               .writing = totals[kWriting] > 0}};
  v1::StepMetrics& metrics = result.metrics;
  metrics.set_samples(totals[kSamples]);
  metrics.set_replay_samples(totals[kReplaySamples]);
  metrics.set_tokens(totals[kTokens]);
  metrics.set_trained_tokens(totals[kTrainedTokens]);
  metrics.set_replay_trained_tokens(totals[kReplayTrainedTokens]);
  const int64_t replayed = metrics.replay_trained_tokens();
  const int64_t fresh = metrics.trained_tokens() - replayed;
  metrics.set_loss(totals[kLoss] / metrics.trained_tokens());
  if (fresh > 0)
    metrics.set_new_loss((totals[kLoss] - totals[kReplayLoss]) / fresh);
  if (replayed > 0) metrics.set_replay_loss(totals[kReplayLoss] / replayed);
  return result;
}

}  // namespace

absl::StatusOr<StepResult> Stepper::Step(
    const StepBatch& batch, double learning_rate,
    absl::FunctionRef<ControlFlags()> poll) const {
  ASSIGN_OR_RETURN(const std::vector<at::Tensor> losses,
                   ComputeGradients(*this, batch));
  const at::Tensor totals =
      OwnTotals(batch, losses, poll(), optimizer.context().device.place());
  RETURN_IF_ERROR(group.AllReduce(std::vector<at::Tensor>{totals},
                                  ProcessGroup::Reduction::kSum));

  // The division by the trained tokens and the clipping are one factor, which
  // the optimizer applies as it reads the gradients. All ranks have the same
  // norm and loss, so they skip together.
  clock.Enter(PhaseClock::kOptimizer);
  ASSIGN_OR_RETURN(const at::Tensor norm, optimizer.MeasureGradients());
  norm.div_(totals[kTrainedTokens]);
  const at::Tensor scale = GradientScale(totals, norm, trainer.max_grad_norm());
  RETURN_IF_ERROR(optimizer.Step(learning_rate, scale));

  const at::Tensor figures =
      Download(at::cat({totals, at::stack({norm, scale})}));
  // This is the step's one wait for the device.
  v1::PhaseSeconds seconds = clock.Stop();
  const double* values = figures.const_data_ptr<double>();
  StepResult result = ResultOf(values);
  v1::StepMetrics& metrics = result.metrics;
  *metrics.mutable_phase_seconds() = std::move(seconds);
  metrics.set_learning_rate(learning_rate);
  metrics.set_grad_norm(values[kTotals]);
  metrics.set_skipped(std::isnan(values[kTotals + 1]));
  if (metrics.skipped()) optimizer.UncountStep();
  return result;
}

}  // namespace traind
