#ifndef WORKER_EVALUATE_PREFIX_BATCH_H_
#define WORKER_EVALUATE_PREFIX_BATCH_H_

#include <cstdint>
#include <span>
#include <vector>

#include "worker/model/token_batch.h"

namespace traind {

// Builds a batch of sequences to score, in which each runs only the tokens
// after those that it has in common with the one before it. The choices of a
// question thus share the question, and questions share their system prompt.
class PrefixBatch {
 public:
  // Without `shares`, only a sequence whose whole input is the last one's is
  // saved. Architecture::CanSharePrompts says which a model allows.
  explicit PrefixBatch(bool shares) : shares_(shares) {}

  // Returns the tokens that Add would append.
  int64_t CountNew(std::span<const int32_t> sequence) const {
    return std::ssize(sequence) - 1 - CountShared(sequence);
  }
  // Makes the last `scored` tokens of the sequence the batch's next targets. At
  // least one token must come before them.
  void Add(std::span<const int32_t> sequence, int64_t scored);

  const TokenBatch& batch() const { return batch_; }
  // Counts the tokens that attention runs on, for which each segment is whole.
  int64_t attended_tokens() const { return attended_tokens_; }

 private:
  int64_t CountShared(std::span<const int32_t> sequence) const;

  const bool shares_;
  TokenBatch batch_;
  // Holds the place in the batch of each token of the last segment's sequence.
  std::vector<int64_t> places_;
  int64_t attended_tokens_ = 0;
};

}  // namespace traind

#endif  // WORKER_EVALUATE_PREFIX_BATCH_H_
