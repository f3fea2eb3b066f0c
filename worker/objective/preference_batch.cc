#include "worker/objective/preference_batch.h"

#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

#include "worker/device/memory.h"
#include "worker/dist/progress_counters.h"

namespace traind {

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
        share.tokens_in_batch + size > tokens_per_batch) {
      share.batches.emplace_back();
      share.tokens_in_batch = 0;
    }
    share.batches.back().push_back(i);
    share.tokens += size;
    share.tokens_in_batch += size;
    most_batches = std::max(most_batches, share.batches.size());
  }

  const int64_t count = std::ssize(preferences);
  at::Tensor sums = at::zeros({count, kPreferenceParts},
                              at::device(device).dtype(at::kDouble));
  std::vector<std::vector<int64_t>>& own = shares[group.rank()].batches;
  if (in_lockstep) own.resize(most_batches);
  for (const std::vector<int64_t>& indices : own) {
    PreferenceBatch batch{.scores_prompts = scores_prompts,
                          .shares_prompts = shares_prompts};
    for (const int64_t i : indices) batch.Append(preferences[i], i, /*key=*/0);
    if (indices.empty()) batch.tokens = TokenBatch::Filler();
    sums.add_(batch.LogProbs(losses_of(batch.tokens), count));
    NoteProgress();
  }
  RETURN_IF_ERROR(
      group.AllReduce(std::vector{sums}, ProcessGroup::Reduction::kSum));
  return sums;
}

}  // namespace traind
