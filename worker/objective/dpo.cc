// Direct preference optimization (Rafailov et al. 2023). A reward is beta times
// an answer's log-ratio, and x is the chosen reward minus the rejected one.
// With s as the sigmoid and e as the label smoothing, the loss is one of these:
//   sigmoid  -ln s(x)
//   robust   (-(1 - e) ln s(x) + e ln s(-x)) / (1 - 2e)
//   hinge    max(0, 1 - x)

#include <ATen/ops/log_sigmoid.h>

#include "worker/objective/objectives.h"
#include "worker/objective/preference_objective.h"

namespace traind {
namespace {

class Dpo : public PreferenceObjective {
 public:
  explicit Dpo(const ObjectiveContext& context)
      : PreferenceObjective(context, {}) {}

 private:
  PreferenceLosses Compute(const Answers& chosen,
                           const Answers& rejected) const override {
    const double beta = keys().beta(), e = keys().label_smoothing();
    PreferenceLosses result{
        .chosen_rewards = chosen.log_ratios().mul_(beta),
        .rejected_rewards = rejected.log_ratios().mul_(beta)};
    const at::Tensor x = result.chosen_rewards.sub(result.rejected_rewards);
    if (keys().loss_type() == "hinge") {
      result.losses = x.neg().add_(1).relu_();
      result.grad_rejected = result.losses.sign().mul_(beta);
    } else {
      // Since ln s(-x) = ln s(x) - x, `robust` is `sigmoid` with a linear term.
      const double slope = e / (1 - 2 * e);
      result.losses = at::log_sigmoid(x).neg_().sub_(x, slope);
      result.grad_rejected = x.neg().sigmoid_().add_(slope).mul_(beta);
    }
    result.grad_chosen = result.grad_rejected.neg();
    return result;
  }
};

}  // namespace

std::unique_ptr<Objective> CreateDpo(const ObjectiveContext& context) {
  return std::make_unique<Dpo>(context);
}

}  // namespace traind
