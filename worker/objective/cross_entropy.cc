#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include "worker/device/memory.h"
#include "worker/objective/objectives.h"

namespace traind {
namespace {

// loss = sum over the trained tokens of -log p(token), divided by their number.
class CrossEntropy : public Objective {
 public:
  // Every token's loss has the gradient 1, so one pass over the head suffices.
  at::Tensor ForwardBackward(const Decoder& model,
                             const TokenBatch& micro_batch,
                             const TrainOptions& options) const override {
    ForwardResult forward = model.Forward(micro_batch, options);
    at::Tensor losses = model.HeadForwardBackward(forward);
    model.Backward(forward);
    return losses;
  }

  double Divisor(const StepBatch& batch) const override {
    return batch.trained_tokens;
  }

  at::Tensor Sums(const StepBatch& batch,
                  const std::vector<at::Tensor>& outputs,
                  c10::Device device) const override {
    if (batch.replayed.empty())
      return at::zeros({kSums}, at::device(device).dtype(at::kDouble));
    const std::vector<uint8_t> flags(batch.replayed.begin(),
                                     batch.replayed.end());
    const at::Tensor replayed = Upload(at::tensor(flags, at::kByte), device);
    const at::Tensor losses = at::cat(outputs).to(at::kDouble);
    return at::stack(
        {losses.sum(), losses.masked_fill(replayed.eq(0), 0).sum()});
  }

  void WriteMetrics(std::span<const double> sums,
                    v1::StepMetrics& metrics) const override {
    const int64_t replayed = metrics.replay_trained_tokens();
    const int64_t fresh = metrics.trained_tokens() - replayed;
    if (fresh > 0)
      metrics.set_new_loss((sums[kLoss] - sums[kReplayLoss]) / fresh);
    if (replayed > 0) metrics.set_replay_loss(sums[kReplayLoss] / replayed);
  }

 private:
  enum Sum { kLoss, kReplayLoss, kSums };
};

}  // namespace

std::unique_ptr<Objective> CreateCrossEntropy(const ResolvedSpec& /*spec*/) {
  return std::make_unique<CrossEntropy>();
}

}  // namespace traind
