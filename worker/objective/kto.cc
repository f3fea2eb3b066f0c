// Kahneman-Tversky optimization (Ethayarajh et al. 2024), in which each answer
// counts by itself. With r as an answer's log-ratio and s as the sigmoid:
//   a desirable answer costs     desirable_weight * s(beta (z - r))
//   an undesirable answer costs  undesirable_weight * s(beta (r - z))
// z estimates the divergence from the starting model, and has no gradient. It
// is the mean r of each prompt with the answer before its own, or 0 if that is
// less. Both the order and the mean span the whole step.

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "common/spec/objective_spec.h"
#include "common/spec/spec.h"
#include "worker/objective/objectives.h"
#include "worker/objective/preference_objective.h"

namespace traind {
namespace {

int64_t PromptSize(const Example& half) {
  return std::ranges::find_if(half.labels,
                              [](int32_t label) { return label != kNoLabel; }) -
         half.labels.begin();
}

// Returns each prompt with the answer before its own, as a chosen half. The
// first gets the last answer. A single answer gives nothing.
std::vector<Example> Mismatch(std::span<const Example> preferences,
                              size_t max_seq_len) {
  std::vector<Example> halves, mismatched;
  for (const Example& preference : preferences) {
    for (const Example& half : {preference.Chosen(), preference.Rejected()}) {
      if (!half.tokens.empty()) halves.push_back(half);
    }
  }
  for (size_t i = 0; halves.size() > 1 && i < halves.size(); ++i) {
    Example joined = halves[i];
    const Example& other = halves[(i + halves.size() - 1) % halves.size()];
    for (const auto array : {&Example::tokens, &Example::labels}) {
      std::vector<int32_t>& own = joined.*array;
      own.resize(PromptSize(halves[i]));
      own.insert(own.end(), (other.*array).begin() + PromptSize(other),
                 (other.*array).end());
      own.resize(std::min(own.size(), max_seq_len));
    }
    mismatched.push_back(Example::Preference(std::move(joined), {}));
  }
  return mismatched;
}

class Kto : public PreferenceObjective {
 public:
  explicit Kto(const ObjectiveContext& context)
      : PreferenceObjective(context, {.unpaired = true}) {}

  std::vector<Example> NeedsReferenceFor(
      std::span<const Example> preferences) const override {
    std::vector<Example> all(preferences.begin(), preferences.end());
    if (!steps_may_change())
      std::ranges::move(MismatchedOf(preferences), std::back_inserter(all));
    return all;
  }

 private:
  // If so, the starting model scores the mismatched answers in each step.
  bool steps_may_change() const {
    return IsAuto(context().spec.replay().fraction());
  }

  std::vector<Example> MismatchedOf(
      std::span<const Example> preferences) const {
    if (!MismatchesAnswers(context().spec.proto())) return {};
    return Mismatch(preferences, context().spec.data().max_seq_len());
  }

  absl::Status Prepare(std::span<const Example> preferences) override {
    const PreferenceScorer& scorer = context().scorer;
    const std::vector<Example> mismatched = MismatchedOf(preferences);
    kl_ = at::zeros({}, at::device(scorer.device).dtype(at::kDouble));
    if (mismatched.empty()) return absl::OkStatus();
    const auto log_probs_of = [&](const auto& model) {
      return scorer.LogProbs(mismatched, [&](const TokenBatch& batch) {
        return model.Evaluate(batch);
      });
    };
    ASSIGN_OR_RETURN(const at::Tensor own, log_probs_of(context().model));
    ASSIGN_OR_RETURN(const at::Tensor reference,
                     steps_may_change()
                         ? log_probs_of(*context().starting_model)
                         : ReferenceOf(mismatched));
    kl_ = own.select(1, kChosenPart)
              .sub(reference.select(1, kChosenPart))
              .mean()
              .relu_();
    return absl::OkStatus();
  }

  PreferenceLosses Compute(const Answers& chosen,
                           const Answers& rejected) const override {
    const double beta = keys().beta();
    PreferenceLosses result{
        .losses = chosen.lengths.mul(0),
        .chosen_rewards = chosen.log_ratios().mul_(beta),
        .rejected_rewards = rejected.log_ratios().mul_(beta),
        .correct = chosen.lengths.mul(0),
        .kl = kl_};
    // `sign` is that of the rewards which such answers should have. It returns
    // their gradient.
    const auto add = [&](const Answers& answers, double sign, double weight) {
      const at::Tensor gain = answers.log_ratios().sub_(kl_).mul_(sign * beta);
      const at::Tensor present = answers.lengths.sign();
      const at::Tensor losses =
          gain.neg().sigmoid_().mul_(present).mul_(weight);
      result.losses.add_(losses);
      result.correct.add_(present.mul(gain.gt(0)));
      return losses.mul(gain.sigmoid()).mul_(-sign * beta);
    };
    result.grad_chosen = add(chosen, 1, keys().desirable_weight());
    result.grad_rejected = add(rejected, -1, keys().undesirable_weight());
    return result;
  }

  // Is z of the current step.
  at::Tensor kl_;
};

}  // namespace

std::unique_ptr<Objective> CreateKto(const ObjectiveContext& context) {
  return std::make_unique<Kto>(context);
}

}  // namespace traind
