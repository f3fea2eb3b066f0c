#ifndef WORKER_DATA_BLEND_H_
#define WORKER_DATA_BLEND_H_

#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

namespace traind {

// The `count`th draw from `branch`; both count from 0.
struct Draw {
  int branch;
  int64_t count;
};

// Which branch position `n` of a blend comes from, for positive `weights`.
// The branches are the leaves of a binary tree. A node whose right half has p
// of its weight q sends floor(n * p / q) of its first n positions that way, so
// the shares never drift and any position is found without the ones before it.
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

// Appends how many of the first `n` positions come from each branch.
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
