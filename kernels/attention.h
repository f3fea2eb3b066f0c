#ifndef KERNELS_ATTENTION_H_
#define KERNELS_ATTENTION_H_

#include <cstdint>
#include "kernels/dropout.h"
#include "kernels/values.h"

namespace traind::kernels {

// Causal attention within each segment of a flat sequence.
struct AttentionCall {
  int64_t tokens() const { return cu_seqlens[segments]; }
  // Consecutive query heads share a head of keys and values.
  int64_t SharedHead(int64_t head) const {
    return head / (query.count / key.count);
  }

  // Segment i is the tokens from cu_seqlens[i] up to cu_seqlens[i + 1].
  const int64_t* cu_seqlens;
  int64_t segments;
  int64_t head_dim;
  // How many tokens a query sees, itself included; 0 is all.
  int64_t window;
  Heads query, key, value, output;
  // [heads, tokens]: the logarithm of each softmax's denominator.
  float* logsumexp;
  // Of the weights: a group is a head, and a column a key's place in its
  // segment. It has no values or sizes.
  DropoutCall dropout;
};

struct AttentionBackwardCall {
  static int64_t PaddedWidth(int64_t head_dim) { return RoundUp(head_dim, 16); }

  // Its output and log sums are read.
  AttentionCall forward;
  Heads grad_output;
  Heads grad_query, grad_key, grad_value;
  // Room for [heads, 2, tokens, padded width].
  float* scratch;
};

}  // namespace traind::kernels

#endif  // KERNELS_ATTENTION_H_
