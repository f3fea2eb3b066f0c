// Runs preferences through a model, and sums each answer's log-probabilities.
#ifndef WORKER_OBJECTIVE_PREFERENCE_BATCH_H_
#define WORKER_OBJECTIVE_PREFERENCE_BATCH_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/base/status.h"
#include "worker/dist/process_group.h"
#include "worker/model/decoder.h"
#include "worker/model/token_batch.h"

namespace traind {

// A preference has one sum for each of these. The last covers the prompt of the
// chosen half, and is 0 unless prompts are scored.
enum PreferencePart {
  kChosenPart,
  kRejectedPart,
  kPromptPart,
  kPreferenceParts
};

struct PreferenceBatch {
  // `index` is the preference's row in the result of LogProbs, and `key`
  // selects its dropout masks.
  void Append(const Example& preference, int64_t index, uint64_t key);

  // Takes the losses of the targets, and returns [count, kPreferenceParts]
  // doubles on their device. Further targets may follow those of Append.
  at::Tensor LogProbs(const at::Tensor& losses, int64_t count) const;
  // Does the same with their hits, and so counts those of each part.
  at::Tensor CountHits(const at::Tensor& hits, int64_t count) const {
    return LogProbs(hits, count).neg_();
  }

  bool scores_prompts = false;
  // Is as in TokenBatch::Append.
  bool shares_prompts = false;
  TokenBatch tokens;
  // Says for each target which element of LogProbs it adds to.
  std::vector<int64_t> places;
};

// Shares out forward passes among the ranks.
struct PreferenceScorer {
  using LossFunction = absl::FunctionRef<at::Tensor(const TokenBatch&)>;

  // Returns PreferenceBatch::LogProbs of them all, on `device`. All ranks call
  // it with the same preferences. `losses_of` works as Decoder::Evaluate.
  absl::StatusOr<at::Tensor> LogProbs(std::span<const Example> preferences,
                                      LossFunction losses_of,
                                      bool scores_prompts = false) const;
  // Returns the model's LogProbs and CountHits, as [2, preferences, parts].
  absl::StatusOr<at::Tensor> LogProbsAndHits(
      std::span<const Example> preferences, const Decoder& model,
      bool scores_prompts) const;

  ProcessGroup& group;
  c10::Device device;
  int64_t tokens_per_batch;
  // Makes all ranks run equally many batches, as sharded weights need.
  bool in_lockstep = false;
  bool shares_prompts = false;
};

}  // namespace traind

#endif  // WORKER_OBJECTIVE_PREFERENCE_BATCH_H_
