// Simple preference optimization (Meng et al. 2024), which needs no reference.
// A reward is beta times an answer's mean log-probability. With s as the
// sigmoid, e as the label smoothing, and y = reward_chosen - reward_rejected -
// gamma:
//   loss = -(1 - e) ln s(y) - e ln s(-y) + cpo_alpha * cross-entropy

#include <ATen/ops/log_sigmoid.h>

#include "worker/objective/objectives.h"
#include "worker/objective/preference_objective.h"

namespace traind {
namespace {

class Simpo : public PreferenceObjective {
 public:
  explicit Simpo(const ObjectiveContext& context)
      : PreferenceObjective(
            context,
            {.nll_weight = context.spec.trainer().objective().cpo_alpha()}) {}

 private:
  PreferenceLosses Compute(const Answers& chosen,
                           const Answers& rejected) const override {
    const double beta = keys().beta(), e = keys().label_smoothing();
    PreferenceLosses result{
        .chosen_rewards = chosen.mean_log_probs().mul_(beta),
        .rejected_rewards = rejected.mean_log_probs().mul_(beta)};
    const at::Tensor y = result.chosen_rewards.sub(result.rejected_rewards)
                             .sub_(keys().simpo_gamma());
    result.losses = at::log_sigmoid(y).neg_().add_(y, e);
    const at::Tensor pull = y.neg().sigmoid_().sub_(e).mul_(beta);
    result.grad_chosen = pull.neg().div_(chosen.lengths);
    result.grad_rejected = pull.div(rejected.lengths);
    return result;
  }
};

}  // namespace

std::unique_ptr<Objective> CreateSimpo(const ObjectiveContext& context) {
  return std::make_unique<Simpo>(context);
}

}  // namespace traind
