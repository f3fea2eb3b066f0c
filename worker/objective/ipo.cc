// Identity preference optimization (Azar et al. 2023), in TRL's form. With r as
// an answer's log-ratio for each of its tokens:
//   loss = (r_chosen - r_rejected - 1 / (2 beta))^2

#include "worker/objective/objectives.h"
#include "worker/objective/preference_objective.h"

namespace traind {
namespace {

class Ipo : public PreferenceObjective {
 public:
  explicit Ipo(const ObjectiveContext& context)
      : PreferenceObjective(context, {}) {}

 private:
  PreferenceLosses Compute(const Answers& chosen,
                           const Answers& rejected) const override {
    const double beta = keys().beta();
    const at::Tensor gap =
        chosen.log_ratios()
            .div_(chosen.lengths)
            .sub_(rejected.log_ratios().div_(rejected.lengths))
            .sub_(1 / (2 * beta));
    return {.losses = gap.square(),
            .grad_chosen = gap.mul(2).div_(chosen.lengths),
            .grad_rejected = gap.mul(-2).div_(rejected.lengths),
            .chosen_rewards = chosen.log_ratios().mul_(beta),
            .rejected_rewards = rejected.log_ratios().mul_(beta)};
  }
};

}  // namespace

std::unique_ptr<Objective> CreateIpo(const ObjectiveContext& context) {
  return std::make_unique<Ipo>(context);
}

}  // namespace traind
