#include "worker/train/stepper.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>

#include "worker/device/memory.h"
#include "worker/dist/progress_counters.h"

namespace traind {
namespace {

// One all-reduce sums the objective's sums, then these numbers, and then any
// RouterSums.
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

// Returns the tokens of each expert, the targets, and the summed balancing
// loss.
at::Tensor RouterSums(const RouterStats& stats, c10::Device device) {
  std::vector<double> host = stats.tokens_of_experts;
  host.push_back(stats.targets);
  host.push_back(0);
  at::Tensor sums = Upload(at::tensor(host, at::kDouble), device);
  for (const at::Tensor& loss : stats.summed_losses) sums[-1].add_(loss);
  return sums;
}

// `sums` adds up the RouterSums of all ranks.
void WriteRouterMetrics(std::span<const double> sums, int64_t num_experts,
                        v1::StepMetrics& metrics) {
  metrics.set_aux_loss(sums.back() / sums[sums.size() - 2]);
  const std::span counts = sums.first(sums.size() - 2);
  // Every layer routes equally many tokens.
  const double even =
      std::accumulate(counts.begin(), counts.begin() + num_experts, 0.0) /
      num_experts;
  metrics.set_max_expert_load(std::ranges::max(counts) / even);
  metrics.set_min_expert_load(std::ranges::min(counts) / even);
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
// Returns this rank's part of the objective's sums.
absl::StatusOr<at::Tensor> Stepper::ComputeGradients(
    const StepBatch& batch, RouterStats& router_stats) {
  WeightStore& weights = model_.weights();
  const int own = batch.micro_batches.size();
  const int count = model_.parameters().layout().shard_weights
                        ? batch.most_micro_batches
                        : own;
  clock_.Enter(PhaseClock::kForward);
  RETURN_IF_ERROR(objective_.BeginStep(batch));
  weights.BeginStep(count, clock_);
  const MicroBatch filler;
  at::Tensor sums = at::zeros(
      {objective_.sum_count()},
      at::device(optimizer_.context().device.place()).dtype(at::kDouble));
  for (int i = 0; i < count; ++i) {
    sums.add_(objective_.ForwardBackward(
        i < own ? batch.micro_batches[i] : filler,
        {.recompute = options_.recompute,
         .accumulate = weights.BeginMicroBatch(),
         .clock = &clock_,
         .router_stats = i < own ? &router_stats : nullptr,
         .neftune_noise_alpha = options_.neftune_noise_alpha}));
    // The next micro-batch may start with a teacher's pass.
    clock_.Enter(PhaseClock::kForward);
    NoteProgress();
  }
  RETURN_IF_ERROR(weights.FinishGradients());
  return sums;
}

absl::StatusOr<StepResult> Stepper::Step(
    const StepBatch& batch, double learning_rate,
    absl::FunctionRef<ControlFlags()> poll) {
  RouterStats router_stats(model_.architecture());
  ASSIGN_OR_RETURN(const at::Tensor own_sums,
                   ComputeGradients(batch, router_stats));
  const c10::Device device = optimizer_.context().device.place();
  std::vector<at::Tensor> parts = {
      own_sums,
      Upload(OwnTotals(batch, objective_.Divisor(batch), poll()), device)};
  if (router_stats.num_experts > 0)
    parts.push_back(RouterSums(router_stats, device));
  const at::Tensor reduced = at::cat(parts);
  RETURN_IF_ERROR(group_.AllReduce(std::vector<at::Tensor>{reduced},
                                   ProcessGroup::Reduction::kSum));
  const size_t sum_count = parts[0].numel();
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
  const double* norm_and_scale = sums.data() + reduced.numel();
  if (router_stats.num_experts > 0)
    WriteRouterMetrics({totals + kTotals, norm_and_scale},
                       router_stats.num_experts, metrics);
  metrics.set_grad_norm(norm_and_scale[0]);
  metrics.set_skipped(std::isnan(norm_and_scale[1]));
  if (metrics.skipped()) optimizer_.UncountStep();
  return result;
}

}  // namespace traind
