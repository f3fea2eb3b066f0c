#include "worker/objective/preference_objective.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/full_like.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <cmath>

#include "worker/device/memory.h"
#include "worker/objective/replay_targets.h"

namespace traind {
namespace {

// The losses come first, as a replayed example adds to only those two.
enum Sum {
  kLoss,
  kReplayLoss,
  kCount,
  kCorrect,
  kChosen,
  kRejected,
  kChosenRewards,
  kRejectedRewards,
  kChosenLogProbs,
  kChosenTokens,
  // These count the chosen answers' tokens that are hits, and the held-out
  // answers that have only hits.
  kChosenHits,
  kRightAnswers,
  // This one sums the estimate once for each count.
  kKl,
  kSums,
};

// Counts the tokens that have a loss of their own, if prompts are scored or
// not.
int64_t ChosenTargets(const Example& preference, bool with_prompt) {
  const Example chosen = preference.Chosen();
  return with_prompt ? std::ssize(chosen.tokens) - 1 : chosen.TrainedTokens();
}

// `metrics` is a StepMetrics or a Score.
void WriteRewards(std::span<const double> sums, auto& metrics) {
  metrics.set_reward_accuracy(sums[kCorrect] / sums[kCount]);
  if (sums[kChosen] > 0)
    metrics.set_chosen_reward(sums[kChosenRewards] / sums[kChosen]);
  if (sums[kRejected] > 0)
    metrics.set_rejected_reward(sums[kRejectedRewards] / sums[kRejected]);
  if (sums[kChosen] > 0 && sums[kRejected] > 0)
    metrics.set_reward_margin(metrics.chosen_reward() -
                              metrics.rejected_reward());
}

void WriteAccuracy(std::span<const double> sums, auto& metrics) {
  if (sums[kChosenTokens] > 0)
    metrics.set_token_accuracy(sums[kChosenHits] / sums[kChosenTokens]);
}

}  // namespace

int64_t PreferenceObjective::sum_count() const { return kSums; }

int PreferenceObjective::CountOf(const Example& example) const {
  return options_.unpaired && example.rejected_start
             ? example.segment_starts.size()
             : 1;
}

double PreferenceObjective::Divisor(const StepBatch& batch) const {
  double count = 0;
  for (const MicroBatch& micro_batch : batch.micro_batches) {
    for (const StepExample& one : micro_batch) count += CountOf(one.example);
  }
  return count;
}

absl::Status PreferenceObjective::Begin(std::span<const Example> preferences) {
  double tokens = 0;
  for (const Example& preference : preferences)
    tokens += ChosenTargets(preference, options_.nll_covers_prompts);
  nll_scale_ = options_.nll_weight * preferences.size() / std::max(1.0, tokens);
  return Prepare(preferences);
}

absl::Status PreferenceObjective::BeginStep(const StepBatch& batch) {
  // The balancing loss stays a mean over the targets, whatever the divisor.
  double count = batch.all_replayed.size(), targets = 0;
  for (const Example& example : batch.all_replayed)
    targets += example.TrainedTokens();
  for (const Example& preference : batch.all_preferences) {
    count += CountOf(preference);
    targets += ChosenTargets(preference, options_.nll_covers_prompts) +
               preference.Rejected().TrainedTokens();
  }
  balancing_scale_ = count / targets;
  return Begin(batch.all_preferences);
}

at::Tensor PreferenceObjective::ReferenceOf(
    std::span<const Example> preferences) const {
  std::vector<double> values(2 * preferences.size());
  for (size_t i = 0;
       HasReference(context_.spec.objective()) && i < preferences.size(); ++i) {
    const ReferenceLogProbs::Entry entry =
        context_.reference.Of(preferences[i]);
    values[2 * i + kChosenPart] = entry.chosen;
    values[2 * i + kRejectedPart] = entry.rejected;
  }
  return Upload(at::tensor(values, at::kDouble), context_.scorer.device)
      .view({std::ssize(preferences), 2});
}

PreferenceObjective::Scored PreferenceObjective::Score(
    std::span<const Example> preferences, const at::Tensor& log_probs) const {
  std::vector<double> tokens;
  for (const Example& preference : preferences) {
    tokens.push_back(preference.Chosen().TrainedTokens());
    tokens.push_back(preference.Rejected().TrainedTokens());
  }
  const at::Tensor lengths =
      Upload(at::tensor(tokens, at::kDouble), log_probs.device())
          .view({std::ssize(preferences), 2});
  const at::Tensor reference = ReferenceOf(preferences);
  const auto answers = [&](PreferencePart part) {
    return Answers{log_probs.select(1, part), reference.select(1, part),
                   lengths.select(1, part)};
  };
  const Answers chosen = answers(kChosenPart),
                rejected = answers(kRejectedPart);
  const PreferenceLosses result = Compute(chosen, rejected);

  const at::Tensor nll =
      chosen.log_probs.add(log_probs.select(1, kPromptPart)).neg_();
  std::vector<at::Tensor> terms(kSums, at::full_like(nll, 0));
  terms[kLoss] = result.losses.add(nll, nll_scale_);
  terms[kChosen] = chosen.lengths.sign();
  terms[kRejected] = rejected.lengths.sign();
  terms[kCount] =
      options_.unpaired ? terms[kChosen].add(terms[kRejected]) : terms[kChosen];
  terms[kCorrect] =
      result.correct.defined()
          ? result.correct
          : result.chosen_rewards.gt(result.rejected_rewards).to(at::kDouble);
  terms[kChosenRewards] = result.chosen_rewards;
  terms[kRejectedRewards] = result.rejected_rewards;
  terms[kChosenLogProbs] = chosen.log_probs;
  terms[kChosenTokens] = chosen.lengths;
  if (result.kl.defined()) terms[kKl] = terms[kCount].mul(result.kl);
  return {at::stack(terms).sum(1),
          at::stack({result.grad_chosen.sub(nll_scale_), result.grad_rejected,
                     at::full_like(nll, -nll_scale_)},
                    1)};
}

at::Tensor PreferenceObjective::ForwardBackward(const MicroBatch& micro_batch,
                                                TrainOptions options) const {
  PreferenceBatch batch{.scores_prompts = options_.nll_covers_prompts,
                        .shares_prompts = context_.scorer.shares_prompts};
  std::vector<Example> preferences;
  // Holds the weight of each replayed target.
  std::vector<double> shares;
  for (const StepExample& one : micro_batch) {
    if (one.replayed) {
      const int64_t targets = one.example.TrainedTokens();
      shares.insert(shares.end(), targets, 1.0 / targets);
    } else {
      batch.Append(one.example, std::ssize(preferences), one.key);
      preferences.push_back(one.example);
    }
  }
  HeadOptions head;
  AppendReplayed(context_, micro_batch, batch.tokens, head);
  const c10::Device device = context_.scorer.device;
  const at::Tensor replay_weights =
      Upload(at::tensor(shares, at::kDouble), device);
  at::Tensor sums;
  head.grad_losses = [&](const at::Tensor& losses) {
    const Scored scored =
        Score(preferences, batch.LogProbs(losses, std::ssize(preferences)));
    sums = scored.sums;
    // A target's loss is minus its log-probability.
    const at::Tensor weights =
        scored.grad_log_probs.neg().flatten().index_select(
            0, Upload(at::tensor(batch.places, at::kLong), device));
    return at::cat({weights, replay_weights}).to(at::kFloat);
  };

  options.balancing_scale = balancing_scale_;
  const Decoder& model = context_.model;
  ForwardResult forward = model.Forward(batch.tokens, options);
  const auto [losses, hits] = model.HeadForwardBackward(forward, head);
  model.Backward(forward);
  sums[kChosenHits].add_(batch.CountHits(hits, std::ssize(preferences))
                             .select(1, kChosenPart)
                             .sum());
  sums.slice(0, kLoss, kReplayLoss + 1)
      .add_(
          replay_weights.mul(losses.slice(0, std::ssize(batch.places))).sum());
  return sums;
}

void PreferenceObjective::WriteMetrics(std::span<const double> sums,
                                       v1::StepMetrics& metrics) const {
  if (metrics.replay_samples() > 0)
    metrics.set_replay_loss(sums[kReplayLoss] / metrics.replay_samples());
  if (sums[kCount] == 0) return;
  metrics.set_new_loss((sums[kLoss] - sums[kReplayLoss]) / sums[kCount]);
  WriteRewards(sums, metrics);
  WriteAccuracy(sums, metrics);
  if (options_.unpaired) metrics.set_kl(sums[kKl] / sums[kCount]);
}

std::vector<Example> PreferenceObjective::NeedsReferenceFor(
    std::span<const Example> preferences) const {
  if (!HasReference(context_.spec.objective())) return {};
  return {preferences.begin(), preferences.end()};
}

absl::StatusOr<at::Tensor> PreferenceObjective::Evaluate(
    std::span<const Example> preferences) {
  RETURN_IF_ERROR(Begin(preferences));
  ASSIGN_OR_RETURN(const at::Tensor both, context_.scorer.LogProbsAndHits(
                                              preferences, context_.model,
                                              options_.nll_covers_prompts));
  const at::Tensor figures = at::cat({Score(preferences, both[0]).sums,
                                      both[1].select(1, kChosenPart)})
                                 .cpu();
  double* sums = figures.data_ptr<double>();
  const double* hits = sums + kSums;
  for (size_t i = 0; i < preferences.size(); ++i) {
    sums[kChosenHits] += hits[i];
    sums[kRightAnswers] +=
        hits[i] > 0 && hits[i] == preferences[i].Chosen().TrainedTokens();
  }
  return figures.slice(0, 0, kSums);
}

v1::Score PreferenceObjective::ScoreOf(std::span<const double> sums) const {
  v1::Score score;
  score.set_loss(sums[kLoss] / sums[kCount]);
  // JSON has no infinity.
  score.set_perplexity(std::exp(std::min(
      700.0, -sums[kChosenLogProbs] / std::max(1.0, sums[kChosenTokens]))));
  WriteRewards(sums, score);
  WriteAccuracy(sums, score);
  if (sums[kChosen] > 0)
    score.set_example_accuracy(sums[kRightAnswers] / sums[kChosen]);
  return score;
}

}  // namespace traind
