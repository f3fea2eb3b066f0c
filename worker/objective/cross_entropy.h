#ifndef WORKER_OBJECTIVE_CROSS_ENTROPY_H_
#define WORKER_OBJECTIVE_CROSS_ENTROPY_H_

#include "worker/objective/objective.h"

namespace traind {

// Sums a loss for each trained token, and divides by their number. That loss is
// the cross-entropy, unless a teacher gives the token's distribution.
class CrossEntropy : public Objective {
 public:
  explicit CrossEntropy(const ObjectiveContext& context) : context_(context) {}

  at::Tensor ForwardBackward(const MicroBatch& micro_batch,
                             TrainOptions options) const override;
  int64_t sum_count() const override { return kSums; }
  double Divisor(const StepBatch& batch) const override {
    return batch.trained_tokens;
  }
  void WriteMetrics(std::span<const double> sums,
                    v1::StepMetrics& metrics) const override;

 protected:
  const ObjectiveContext& context() const { return context_; }

 private:
  enum Sum { kLoss, kReplayLoss, kHits, kSums };

  // Returns the soft targets for a micro-batch's new examples, which may be
  // none.
  virtual std::vector<SoftTargets> Teach(const TokenBatch& /*batch*/) const {
    return {};
  }

  const ObjectiveContext context_;
};

}  // namespace traind

#endif  // WORKER_OBJECTIVE_CROSS_ENTROPY_H_
