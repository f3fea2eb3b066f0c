// Defines dropout whose mask is a hash of the token's key, the site and the
// element. The mask therefore needs no storage, and does not depend on how
// tokens are packed or split between ranks.
#ifndef KERNELS_DROPOUT_H_
#define KERNELS_DROPOUT_H_

#include <cstdint>

#include "kernels/portable.h"
#include "kernels/values.h"

namespace traind::kernels {

// Overwrites `values`, a contiguous [groups, tokens, width] array. Each element
// becomes 0 with probability `rate`, and is otherwise divided by 1 - rate. The
// backward pass is the same call on the gradient.
struct DropoutCall {
  Values values;
  int64_t groups;
  int64_t tokens;
  int64_t width;
  // Holds one random key for each token.
  const uint64_t* token_keys;
  // Identifies the dropout layer within the model, so that each has its own
  // mask.
  uint32_t site;
  // The rate must be below 1.
  float rate;

  TRAIND_PORTABLE uint32_t threshold() const {
    return static_cast<uint32_t>(rate * 0x1p32f);
  }
  TRAIND_PORTABLE float scale() const { return 1 / (1 - rate); }
};

inline constexpr uint32_t kMixFactor1 = 0x7FEB352D;
inline constexpr uint32_t kMixFactor2 = 0x846CA68B;

TRAIND_PORTABLE uint32_t Mix32(uint32_t x) {
  x = (x ^ (x >> 16)) * kMixFactor1;
  x = (x ^ (x >> 15)) * kMixFactor2;
  return x ^ (x >> 16);
}

// Seeds the mask of one row. It has two words so that the masks of different
// rows are not shifted copies of one sequence.
struct DropoutRowKey {
  uint32_t inner;
  uint32_t outer;
};

TRAIND_PORTABLE DropoutRowKey MakeRowKey(const DropoutCall& call, int64_t group,
                                         int64_t token) {
  const uint64_t key = call.token_keys[token];
  const uint32_t place = Mix32(Mix32(call.site) + static_cast<uint32_t>(group));
  return {Mix32(static_cast<uint32_t>(key) ^ place),
          static_cast<uint32_t>(key >> 32) + place};
}

TRAIND_PORTABLE DropoutRowKey MakeRowKey(const DropoutCall& call, int64_t row) {
  return MakeRowKey(call, row / call.tokens, row % call.tokens);
}

TRAIND_PORTABLE uint32_t DrawAt(DropoutRowKey key, int64_t column) {
  return Mix32(Mix32(key.inner + static_cast<uint32_t>(column)) ^ key.outer);
}

TRAIND_PORTABLE bool IsDropped(const DropoutCall& call, DropoutRowKey key,
                               int64_t column) {
  return DrawAt(key, column) < call.threshold();
}

TRAIND_PORTABLE void DropElement(const DropoutCall& call, DropoutRowKey key,
                                 int64_t row, int64_t column) {
  const int64_t i = row * call.width + column;
  call.values.Set(
      i, IsDropped(call, key, column) ? 0 : call.values.Get(i) * call.scale());
}

}  // namespace traind::kernels

#endif  // KERNELS_DROPOUT_H_
