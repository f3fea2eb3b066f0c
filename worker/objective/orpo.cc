// Odds ratio preference optimization (Hong et al. 2024), which needs no
// reference. With m as an answer's mean log-probability, its log-odds are
// o = m - ln(1 - exp m). With s as the sigmoid:
//   loss = -beta ln s(o_chosen - o_rejected) + cross-entropy
// As in TRL, the cross-entropy covers the prompt too.

#include <ATen/ops/log_sigmoid.h>

#include "worker/objective/objectives.h"
#include "worker/objective/preference_objective.h"

namespace traind {
namespace {

class Orpo : public PreferenceObjective {
 public:
  explicit Orpo(const ObjectiveContext& context)
      : PreferenceObjective(context,
                            {.nll_weight = 1, .nll_covers_prompts = true}) {}

 private:
  PreferenceLosses Compute(const Answers& chosen,
                           const Answers& rejected) const override {
    const double beta = keys().beta();
    const at::Tensor chosen_mean = chosen.mean_log_probs();
    const at::Tensor rejected_mean = rejected.mean_log_probs();
    // This is 1 - exp m. An answer that is certain would have infinite odds.
    const auto doubt = [](const at::Tensor& mean) {
      return mean.expm1().neg_().clamp_min_(1e-12);
    };
    const at::Tensor log_odds_ratio = chosen_mean.sub(doubt(chosen_mean).log_())
                                          .sub_(rejected_mean)
                                          .add_(doubt(rejected_mean).log_());
    const at::Tensor pull = log_odds_ratio.neg().sigmoid_().mul_(beta);
    return {
        .losses = at::log_sigmoid(log_odds_ratio).mul_(-beta),
        .grad_chosen = pull.neg().div_(doubt(chosen_mean)).div_(chosen.lengths),
        .grad_rejected = pull.div(doubt(rejected_mean)).div_(rejected.lengths),
        .chosen_rewards = chosen_mean.mul(beta),
        .rejected_rewards = rejected_mean.mul(beta)};
  }
};

}  // namespace

std::unique_ptr<Objective> CreateOrpo(const ObjectiveContext& context) {
  return std::make_unique<Orpo>(context);
}

}  // namespace traind
