#include "worker/objective/preference_batch.h"

#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

#include "worker/device/memory.h"
#include "worker/dist/progress_counters.h"

namespace traind {
namespace {

// Shares out the preferences in batches, and adds up what `sums_of` gives for
// those on all ranks. Its results have this shape.
absl::StatusOr<at::Tensor> SumOverBatches(
    const PreferenceScorer& scorer, std::span<const Example> preferences,
    bool scores_prompts, at::IntArrayRef shape,
    absl::FunctionRef<at::Tensor(const PreferenceBatch&)> sums_of) {
  ProcessGroup& group = scorer.group;
  // Every rank divides all the work alike, and so knows the others' counts.
  struct Share {
    int64_t tokens = 0, tokens_in_batch = 0;
    std::vector<std::vector<int64_t>> batches;
  };
  std::vector<Share> shares(group.ranks());
  size_t most_batches = 0;
  for (int64_t i = 0; i < std::ssize(preferences); ++i) {
    const int64_t size = std::ssize(preferences[i].tokens);
    Share& share = *std::ranges::min_element(shares, {}, &Share::tokens);
    if (share.batches.empty() ||
        share.tokens_in_batch + size > scorer.tokens_per_batch) {
      share.batches.emplace_back();
      share.tokens_in_batch = 0;
    }
    share.batches.back().push_back(i);
    share.tokens += size;
    share.tokens_in_batch += size;
    most_batches = std::max(most_batches, share.batches.size());
  }

  at::Tensor sums =
      at::zeros(shape, at::device(scorer.device).dtype(at::kDouble));
  std::vector<std::vector<int64_t>>& own = shares[group.rank()].batches;
  if (scorer.in_lockstep) own.resize(most_batches);
  for (const std::vector<int64_t>& indices : own) {
    PreferenceBatch batch{.scores_prompts = scores_prompts,
                          .shares_prompts = scorer.shares_prompts};
    for (const int64_t i : indices) batch.Append(preferences[i], i, /*key=*/0);
    if (indices.empty()) batch.tokens = TokenBatch::Filler();
    sums.add_(sums_of(batch));
    NoteProgress();
  }
  RETURN_IF_ERROR(
      group.AllReduce(std::vector{sums}, ProcessGroup::Reduction::kSum));
  return sums;
}

}  // namespace

void PreferenceBatch::Append(const Example& preference, int64_t index,
                             uint64_t key) {
  Example scored = preference;
  const int64_t border = preference.rejected_start.value_or(0);
  for (int64_t i = 0; i < std::ssize(scored.tokens); ++i) {
    PreferencePart part = i < border ? kChosenPart : kRejectedPart;
    if (scores_prompts && i > 0 && i < border && scored.labels[i] == kNoLabel) {
      scored.labels[i] = scored.tokens[i];
      part = kPromptPart;
    }
    if (scored.labels[i] != kNoLabel)
      places.push_back(index * kPreferenceParts + part);
  }
  tokens.Append(scored, key, shares_prompts);
}

at::Tensor PreferenceBatch::LogProbs(const at::Tensor& losses,
                                     int64_t count) const {
  const at::Tensor own =
      losses.narrow(0, 0, std::ssize(places)).to(at::kDouble);
  return own.new_zeros({count * kPreferenceParts})
      .index_add_(0, Upload(at::tensor(places, at::kLong), own.device()), own,
                  -1)
      .view({count, kPreferenceParts});
}

absl::StatusOr<at::Tensor> PreferenceScorer::LogProbs(
    std::span<const Example> preferences, LossFunction losses_of,
    bool scores_prompts) const {
  const int64_t count = std::ssize(preferences);
  return SumOverBatches(*this, preferences, scores_prompts,
                        {count, kPreferenceParts},
                        [&](const PreferenceBatch& batch) {
                          return batch.LogProbs(losses_of(batch.tokens), count);
                        });
}

absl::StatusOr<at::Tensor> PreferenceScorer::LogProbsAndHits(
    std::span<const Example> preferences, const Decoder& model,
    bool scores_prompts) const {
  const int64_t count = std::ssize(preferences);
  return SumOverBatches(*this, preferences, scores_prompts,
                        {2, count, kPreferenceParts},
                        [&](const PreferenceBatch& batch) {
                          const auto [losses, hits] = model.Score(batch.tokens);
                          return at::stack({batch.LogProbs(losses, count),
                                            batch.CountHits(hits, count)});
                        });
}

}  // namespace traind
