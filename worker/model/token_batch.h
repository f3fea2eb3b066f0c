#ifndef WORKER_MODEL_TOKEN_BATCH_H_
#define WORKER_MODEL_TOKEN_BATCH_H_

#include <cstdint>
#include <vector>

#include "worker/data/example.h"
#include "worker/data/permutation.h"

namespace traind {

// The examples that the model runs at once, as one sequence without padding.
struct TokenBatch {
  // Says that a segment goes on from `count` earlier tokens, from `first` on.
  struct Prefix {
    int64_t segment, first, count;
  };

  // Returns a batch that trains nothing, with which a rank that has no data
  // takes part in a pass. Its gradients are zeros. It has two tokens, because
  // flash attention takes a path for generation if no segment has more than
  // one.
  static TokenBatch Filler() {
    TokenBatch batch;
    batch.Append({.tokens = {0, 0},
                  .labels = {kNoLabel, kNoLabel},
                  .segment_starts = {0}},
                 /*key=*/0);
    return batch;
  }

  // `key` selects the example's dropout masks. With `shares_prompt`, the prompt
  // of a pair runs only once. That needs Architecture::CanSharePrompts.
  void Append(const Example& example, uint64_t key,
              bool shares_prompt = false) {
    const std::vector<int32_t>& starts = example.segment_starts;
    const int64_t first = size();
    for (size_t segment = 0; segment < starts.size(); ++segment) {
      const int64_t end = segment + 1 < starts.size() ? starts[segment + 1]
                                                      : example.tokens.size();
      const int64_t shared =
          shares_prompt && segment > 0 ? example.SharedPrompt() : 0;
      if (shared > 0)
        prefixes.push_back({std::ssize(cu_seqlens) - 1, first, shared});
      for (int64_t i = starts[segment] + shared; i < end; ++i) {
        if (example.labels[i] != kNoLabel) {
          logit_indices.push_back(size() - 1);
          targets.push_back(example.labels[i]);
        }
        AppendToken(example.tokens[i], i - starts[segment],
                    CombineKeys(key, i));
      }
      cu_seqlens.push_back(size());
    }
  }

  // The caller ends the token's segment.
  void AppendToken(int32_t token, int64_t position, uint64_t dropout_key) {
    tokens.push_back(token);
    positions.push_back(position);
    dropout_keys.push_back(dropout_key);
  }

  int64_t size() const { return tokens.size(); }

  // These three have an entry for each token.
  std::vector<int64_t> tokens;
  std::vector<int64_t> positions;
  std::vector<int64_t> dropout_keys;
  // Segment i is the tokens from cu_seqlens[i] up to cu_seqlens[i + 1].
  std::vector<int64_t> cu_seqlens = {0};
  // These are in the order of their segments.
  std::vector<Prefix> prefixes;
  // These two have an entry for each trained token. They hold the index of the
  // token before it, whose logits predict it, and its id.
  std::vector<int64_t> logit_indices;
  std::vector<int64_t> targets;
};

}  // namespace traind

#endif  // WORKER_MODEL_TOKEN_BATCH_H_
