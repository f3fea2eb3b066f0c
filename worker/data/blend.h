#ifndef WORKER_DATA_BLEND_H_
#define WORKER_DATA_BLEND_H_

#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

namespace traind {

// Identifies draw number `count` from input number `branch` of a blend. Both
// count from 0.
struct Draw {
  int branch;
  int64_t count;
};

// Interleaves several inputs in proportion to their `weights`, which must be
// positive, and returns the draw at position `n`.
//
// The inputs are the leaves of a binary tree. If a node has the weight q and
// its right half has p, it sends floor(n * p / q) of its first n positions to
// the right. So the proportions never drift, and any position can be computed
// without the ones before it.
inline Draw Blend(int64_t n, std::span<const int64_t> weights) {
  int first = 0;
  while (weights.size() > 1) {
    const size_t half = weights.size() / 2;
    __int128 p = 0;
    __int128 q = 0;
    for (size_t i = 0; i < weights.size(); ++i) {
      q += weights[i];
      if (i >= half) p += weights[i];
    }
    const int64_t sent_right = n * p / q;
    if ((n + 1) * p / q > sent_right) {
      n = sent_right;
      first += half;
      weights = weights.subspan(half);
    } else {
      n -= sent_right;
      weights = weights.first(half);
    }
  }
  return {first, n};
}

// Appends to `counts` how many of the first `n` positions come from each input.
inline void CountBlend(int64_t n, std::span<const int64_t> weights,
                       std::vector<int64_t>& counts) {
  if (weights.size() == 1) counts.push_back(n);
  if (weights.size() <= 1) return;
  const auto right = weights.subspan(weights.size() / 2);
  const int64_t sent_right =
      n * std::reduce(right.begin(), right.end(), __int128{0}) /
      std::reduce(weights.begin(), weights.end(), __int128{0});
  CountBlend(n - sent_right, weights.first(weights.size() / 2), counts);
  CountBlend(sent_right, right, counts);
}

}  // namespace traind

#endif  // WORKER_DATA_BLEND_H_
