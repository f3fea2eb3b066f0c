#ifndef KERNELS_CACHED_ATTENTION_H_
#define KERNELS_CACHED_ATTENTION_H_

#include <cstdint>

#include "kernels/values.h"

namespace traind::kernels {

// Computes the attention of tokens that each belong to a sequence of their own,
// as in generation. Each token attends to its sequence's keys and values in a
// cache, which must already hold the token's own. The formula and the other
// fields are those of AttentionCall, without dropout.
struct CachedAttentionCall {
  // Returns the offset of the first cached key or value that a query head uses.
  TRAIND_PORTABLE int64_t CacheOf(int64_t token, int64_t head) const {
    const int64_t shared = head / (query.count / key_heads);
    return (slots[token] * key_heads + shared) * capacity * head_dim;
  }
  TRAIND_PORTABLE int64_t FirstSeen(int64_t token) const {
    return window > 0 ? Max(int64_t{0}, positions[token] + 1 - window) : 0;
  }

  int64_t tokens, head_dim, key_heads, capacity, window;
  // These hold each token's place in the cache, and its position there.
  const int64_t* slots;
  const int64_t* positions;
  Heads query, output;
  // These are [slots, key_heads, capacity, head_dim].
  Values keys, values;
  // Must have room for [tokens, query heads, capacity].
  float* scratch;
  float scale;
  float softcap = 0;
};

// A task is one query head of one token.
inline int64_t TasksOf(const CachedAttentionCall& call) {
  return call.tokens * call.query.count;
}

}  // namespace traind::kernels

#endif  // KERNELS_CACHED_ATTENTION_H_
