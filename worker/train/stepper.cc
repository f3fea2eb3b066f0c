#include "worker/train/stepper.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>

#include <cmath>
#include <span>
#include <utility>

#include "worker/device/memory.h"
#include "worker/dist/progress_counters.h"

namespace traind {
namespace {

// One all-reduce sums the objective's sums, and after them these numbers.
enum Total {
  kDivisor,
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

// Returns this rank's part of each Total.
at::Tensor OwnTotals(const StepBatch& batch, double divisor,
                     ControlFlags flags) {
  std::vector<double> totals(kTotals);
  totals[kDivisor] = divisor;
  totals[kStop] = flags.stop;
  totals[kSave] = flags.save;
  totals[kWriting] = flags.writing;
  totals[kRows] = batch.rows;
  totals[kFlops] = batch.flops;
  totals[kSamples] = batch.samples;
  totals[kReplaySamples] = batch.replay_samples;
  totals[kTokens] = batch.tokens;
  totals[kTrainedTokens] = batch.trained_tokens;
  totals[kReplayTrainedTokens] = batch.replay_trained_tokens;
  return at::tensor(totals, at::kDouble);
}

// Returns the factor that turns the summed gradients into the clipped mean:
//   min(1, max_grad_norm / (norm + 1e-6)) / divisor
// `norm` is that of the mean. The factor is NaN if the step must be skipped.
at::Tensor GradientScale(const at::Tensor& loss, const at::Tensor& divisor,
                         const at::Tensor& norm, double max_grad_norm) {
  at::Tensor scale = divisor.reciprocal();
  if (max_grad_norm > 0)
    scale.mul_(norm.add(1e-6).reciprocal_().mul_(max_grad_norm).clamp_max_(1));
  // A finite number times zero is zero, and any other number gives NaN.
  return scale.add_(norm.add(loss).mul_(0));
}

StepResult ResultOf(const double* totals) {
  StepResult result{.rows = static_cast<int64_t>(totals[kRows]),
                    .flops = totals[kFlops],
                    .flags = {.stop = totals[kStop] > 0,
                              .save = totals[kSave] > 0,
                              .writing = totals[kWriting] > 0}};
  v1::StepMetrics& metrics = result.metrics;
  metrics.set_samples(totals[kSamples]);
  metrics.set_replay_samples(totals[kReplaySamples]);
  metrics.set_tokens(totals[kTokens]);
  metrics.set_trained_tokens(totals[kTrainedTokens]);
  metrics.set_replay_trained_tokens(totals[kReplayTrainedTokens]);
  return result;
}

}  // namespace

// Leaves the gradient of the summed loss of all ranks in this rank's shard.
// Returns the objective's output for each micro-batch.
absl::StatusOr<std::vector<at::Tensor>> Stepper::ComputeGradients(
    const StepBatch& batch) {
  WeightStore& weights = model_.weights();
  const int own = batch.micro_batches.size();
  const int count = model_.parameters().layout().shard_weights
                        ? batch.most_micro_batches
                        : own;
  weights.BeginStep(count, clock_);
  const TokenBatch filler = TokenBatch::Filler();
  std::vector<at::Tensor> outputs;
  for (int i = 0; i < count; ++i) {
    at::Tensor output = objective_.ForwardBackward(
        model_, i < own ? batch.micro_batches[i] : filler,
        {.recompute = options_.recompute,
         .accumulate = weights.BeginMicroBatch(),
         .clock = &clock_});
    if (i < own) outputs.push_back(std::move(output));
    NoteProgress();
  }
  RETURN_IF_ERROR(weights.FinishGradients());
  return outputs;
}

absl::StatusOr<StepResult> Stepper::Step(
    const StepBatch& batch, double learning_rate,
    absl::FunctionRef<ControlFlags()> poll) {
  ASSIGN_OR_RETURN(const std::vector<at::Tensor> outputs,
                   ComputeGradients(batch));
  const c10::Device device = optimizer_.context().device.place();
  const at::Tensor reduced = at::cat(
      {objective_.Sums(batch, outputs, device),
       Upload(OwnTotals(batch, objective_.Divisor(batch), poll()), device)});
  RETURN_IF_ERROR(group_.AllReduce(std::vector<at::Tensor>{reduced},
                                   ProcessGroup::Reduction::kSum));
  const size_t sum_count = reduced.numel() - kTotals;
  const at::Tensor divisor = reduced[sum_count + kDivisor];

  // The division and the clipping are one factor, which the optimizer applies
  // as it reads the gradients. All ranks have the same norm and loss, so they
  // skip a step together.
  clock_.Enter(PhaseClock::kOptimizer);
  ASSIGN_OR_RETURN(const at::Tensor norm, optimizer_.MeasureGradients());
  norm.div_(divisor);
  const at::Tensor scale =
      GradientScale(reduced[0], divisor, norm, options_.max_grad_norm);
  RETURN_IF_ERROR(optimizer_.Step(learning_rate, scale));
  model_.weights().FinishUpdate();

  const at::Tensor figures =
      Download(at::cat({reduced, at::stack({norm, scale})}));
  // This is the step's one wait for the device.
  v1::PhaseSeconds seconds = clock_.Stop();
  const std::span sums(figures.const_data_ptr<double>(), sum_count);
  const double* totals = sums.data() + sum_count;
  StepResult result = ResultOf(totals);
  v1::StepMetrics& metrics = result.metrics;
  metrics.set_loss(sums[0] / totals[kDivisor]);
  objective_.WriteMetrics(sums, metrics);
  *metrics.mutable_phase_seconds() = std::move(seconds);
  metrics.set_learning_rate(learning_rate);
  metrics.set_grad_norm(totals[kTotals]);
  metrics.set_skipped(std::isnan(totals[kTotals + 1]));
  if (metrics.skipped()) optimizer_.UncountStep();
  return result;
}

}  // namespace traind
