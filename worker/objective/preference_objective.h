#ifndef WORKER_OBJECTIVE_PREFERENCE_OBJECTIVE_H_
#define WORKER_OBJECTIVE_PREFERENCE_OBJECTIVE_H_

#include <ATen/core/Tensor.h>

#include <span>
#include <vector>

#include "worker/objective/objective.h"

namespace traind {

// Describes the chosen or the rejected answers of some preferences. Each tensor
// has a double for each preference, which is 0 if it lacks that answer.
struct Answers {
  at::Tensor log_ratios() const { return log_probs.sub(ref_log_probs); }
  at::Tensor mean_log_probs() const { return log_probs.div(lengths); }

  // These are summed over an answer's tokens. The second is of the starting
  // model, and is 0 for an objective without a reference.
  at::Tensor log_probs, ref_log_probs;
  // Counts an answer's tokens.
  at::Tensor lengths;
};

// Each tensor has a double for each preference.
struct PreferenceLosses {
  at::Tensor losses;
  // These are the gradients of `losses` for the two `log_probs`.
  at::Tensor grad_chosen, grad_rejected;
  at::Tensor chosen_rewards, rejected_rewards;
  // Counts the comparisons that come out right. If it is undefined, a pair is
  // right if its chosen answer has the higher reward.
  at::Tensor correct;
  // Is KTO's estimate of the divergence, if there is one. It has one element.
  at::Tensor kl;
};

// Does all that the preference objectives share, so that each only gives its
// formula. The step's loss is a mean over its preferences and its replayed
// examples. Each of those has the mean loss of its trained tokens.
class PreferenceObjective : public Objective {
 public:
  struct Options {
    // Makes each answer count by itself, and not each pair.
    bool unpaired = false;
    // Is the weight of the chosen halves' cross-entropy, which is a mean over
    // their tokens in the whole step.
    double nll_weight = 0;
    bool nll_covers_prompts = false;
  };

  PreferenceObjective(const ObjectiveContext& context, Options options)
      : context_(context), options_(options) {}

  absl::Status BeginStep(const StepBatch& batch) final;
  at::Tensor ForwardBackward(const MicroBatch& micro_batch,
                             TrainOptions options) const final;
  int64_t sum_count() const final;
  double Divisor(const StepBatch& batch) const final;
  void WriteMetrics(std::span<const double> sums,
                    v1::StepMetrics& metrics) const final;

  std::vector<Example> NeedsReferenceFor(
      std::span<const Example> preferences) const override;
  absl::StatusOr<at::Tensor> Evaluate(
      std::span<const Example> preferences) final;
  v1::Score ScoreOf(std::span<const double> sums) const final;

 protected:
  const ObjectiveContext& context() const { return context_; }
  const v1::ObjectiveSpec& keys() const {
    return context_.spec.trainer().objective();
  }
  // Returns the reference's log-probabilities of the chosen and the rejected
  // answers, as [preferences, 2] on the device.
  at::Tensor ReferenceOf(std::span<const Example> preferences) const;

 private:
  struct Scored {
    at::Tensor sums;
    // Is the gradient of the summed loss for PreferenceBatch::LogProbs.
    at::Tensor grad_log_probs;
  };

  // Sees all preferences of a step before Compute sees any. All ranks call it.
  virtual absl::Status Prepare(std::span<const Example> /*preferences*/) {
    return absl::OkStatus();
  }
  virtual PreferenceLosses Compute(const Answers& chosen,
                                   const Answers& rejected) const = 0;

  absl::Status Begin(std::span<const Example> preferences);
  Scored Score(std::span<const Example> preferences,
               const at::Tensor& log_probs) const;
  // Returns how many times the example counts in the divisor.
  int CountOf(const Example& example) const;

  const ObjectiveContext context_;
  const Options options_;
  // These hold for the current step. The first is the weight of each token's
  // cross-entropy in the summed loss, and the second is as in TrainOptions.
  double nll_scale_ = 0;
  double balancing_scale_ = 1;
};

}  // namespace traind

#endif  // WORKER_OBJECTIVE_PREFERENCE_OBJECTIVE_H_
