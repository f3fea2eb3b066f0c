#ifndef KERNELS_ATTENTION_H_
#define KERNELS_ATTENTION_H_

#include <cstdint>
#include "kernels/dropout.h"
#include "kernels/values.h"

namespace traind::kernels {

// Computes causal attention within each segment of a packed sequence:
//   P      = softmax(cap(scale * query key^T) + mask)
//   output = dropout(P) value
// A segment's tokens attend only to each other. The call overwrites `output`
// and `logsumexp`.
struct AttentionCall {
  int64_t tokens() const { return cu_seqlens[segments]; }
  // Returns the key/value head that a query head uses. Consecutive query heads
  // share one, as in grouped-query attention.
  int64_t SharedHead(int64_t head) const {
    return head / (query.count / key.count);
  }

  // Segment i holds the tokens [cu_seqlens[i], cu_seqlens[i + 1]).
  const int64_t* cu_seqlens;
  int64_t segments;
  int64_t head_dim;
  // The sliding window is the number of tokens that a query sees, including
  // itself. 0 means no limit.
  int64_t window;
  Heads query, key, value, output;
  // Receives the logarithm of each softmax's denominator, as [heads, tokens].
  float* logsumexp;
  // Describes the dropout on P. For its mask, the group is the query head and
  // the column is the key's position in its segment. The `values` and the sizes
  // are not used.
  DropoutCall dropout;
  float scale;
  // cap(x) is softcap * tanh(x / softcap), or x if this is 0.
  float softcap = 0;
};

// Computes the gradients of an AttentionCall. It recomputes P from `logsumexp`.
// With M as the scaled dropout mask and * as the elementwise product:
//   grad_value = (P * M)^T grad_output
//   dP         = (grad_output value^T) * M
//   dS         = P * (dP - rowsum(grad_output * output)) * cap' * scale
//   grad_query = dS key
//   grad_key   = dS^T query
// The call overwrites these three gradients and `scratch`. A key/value head
// receives the sum over the query heads that share it.
struct AttentionBackwardCall {
  static int64_t PaddedWidth(int64_t head_dim) { return RoundUp(head_dim, 16); }

  // Holds the forward call, with the `output` and `logsumexp` that it wrote.
  AttentionCall forward;
  Heads grad_output;
  Heads grad_query, grad_key, grad_value;
  // Must have room for [query heads, 2, tokens, PaddedWidth(head_dim)].
  float* scratch;
};

}  // namespace traind::kernels

#endif  // KERNELS_ATTENTION_H_
