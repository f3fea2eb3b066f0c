#include "worker/train/stepper.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "worker/dist/pulse.h"

namespace traind {
namespace {

using Reduction = ProcessGroup::Reduction;

// Summed over the rank's own targets.
struct Losses {
  double all = 0;
  double replayed = 0;
};

// Has the ranks sum each bucket as soon as the last micro-batch is done with
// it. All take the buckets from the last to the first, even with no work of
// their own.
class Reducer : public PassObserver {
 public:
  explicit Reducer(const Stepper& stepper)
      : stepper_(stepper), waiting_(stepper.model.parameters().buckets()) {}

  void ExpectLastMicroBatch() { last_ = true; }

  void BeginForward() override { stepper_.clock.Enter(PhaseClock::kForward); }
  void BeginBackward() override { stepper_.clock.Enter(PhaseClock::kBackward); }
  void FinishGradients(const Parameter& first) override {
    if (last_) StartFrom(first.first_block);
  }

  absl::Status Finish() {
    stepper_.clock.Enter(PhaseClock::kReduce);
    StartFrom(0);
    return stepper_.group.FinishSums();
  }

 private:
  void StartFrom(int64_t block) {
    while (!waiting_.empty() && waiting_.back().first_block >= block) {
      stepper_.group.StartSum(waiting_.back().gradients,
                              stepper_.trainer.shard_optimizer());
      waiting_ = waiting_.first(waiting_.size() - 1);
    }
  }

  const Stepper& stepper_;
  std::span<const Bucket> waiting_;
  bool last_ = false;
};

// Leaves the gradient of the summed loss of all ranks in the rank's shard.
absl::StatusOr<Losses> ComputeGradients(const Stepper& stepper,
                                        const StepBatch& batch) {
  Reducer reducer(stepper);
  reducer.BeginBackward();
  for (const Bucket& bucket : stepper.model.parameters().buckets())
    bucket.gradients.zero_();
  // They stay on the device until all its work is queued.
  std::vector<at::Tensor> target_losses;
  for (const TokenBatch& micro_batch : batch.micro_batches) {
    if (&micro_batch == &batch.micro_batches.back())
      reducer.ExpectLastMicroBatch();
    target_losses.push_back(stepper.model.Train(
        micro_batch, {stepper.trainer.recompute(), &reducer}));
    NoteProgress();
  }
  RETURN_IF_ERROR(reducer.Finish());
  Losses losses;
  auto replayed = batch.replayed.begin();
  for (const at::Tensor& part : target_losses) {
    const at::Tensor host = part.to(at::kCPU, at::kFloat).contiguous();
    for (const float loss :
         std::span(host.const_data_ptr<float>(), host.numel())) {
      losses.all += loss;
      if (*replayed++) losses.replayed += loss;
    }
  }
  return losses;
}

absl::StatusOr<StepResult> AddUp(ProcessGroup& group, const StepBatch& batch,
                                 Losses losses, Orders orders) {
  ASSIGN_OR_RETURN(
      const std::vector<double> sums,
      group.AllReduce(
          std::vector{1.0 * orders.stop, 1.0 * orders.save,
                      1.0 * orders.writing, 1.0 * batch.rows, batch.flops,
                      1.0 * batch.samples, 1.0 * batch.replay_samples,
                      1.0 * batch.tokens, 1.0 * batch.trained_tokens,
                      1.0 * batch.replay_trained_tokens, losses.all,
                      losses.replayed},
          Reduction::kSum));
  auto next = sums.begin();
  StepResult result;
  result.orders.stop = *next++ > 0;
  result.orders.save = *next++ > 0;
  result.orders.writing = *next++ > 0;
  result.rows = *next++;
  result.flops = *next++;
  v1::StepMetrics& metrics = result.metrics;
  metrics.set_samples(*next++);
  metrics.set_replay_samples(*next++);
  metrics.set_tokens(*next++);
  metrics.set_trained_tokens(*next++);
  metrics.set_replay_trained_tokens(*next++);
  const Losses sum{next[0], next[1]};
  const int64_t replayed = metrics.replay_trained_tokens();
  const int64_t fresh = metrics.trained_tokens() - replayed;
  metrics.set_loss(sum.all / metrics.trained_tokens());
  if (fresh > 0) metrics.set_new_loss((sum.all - sum.replayed) / fresh);
  if (replayed > 0) metrics.set_replay_loss(sum.replayed / replayed);
  return result;
}

}  // namespace

absl::StatusOr<StepResult> Stepper::Step(
    const StepBatch& batch, double learning_rate,
    absl::FunctionRef<Orders()> poll) const {
  ASSIGN_OR_RETURN(const Losses losses, ComputeGradients(*this, batch));
  ASSIGN_OR_RETURN(StepResult result, AddUp(group, batch, losses, poll()));
  v1::StepMetrics& metrics = result.metrics;

  // The division by the trained tokens and the clipping are one factor, which
  // the optimizer applies as it reads the gradients.
  clock.Enter(PhaseClock::kOptimizer);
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
