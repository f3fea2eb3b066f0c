// Seeded hashing and shuffling. Jobs' streams depend on these very bits.
#ifndef WORKER_DATA_PERMUTATION_H_
#define WORKER_DATA_PERMUTATION_H_

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>

namespace traind {

// A well-mixed key from two; the order matters.
inline uint64_t CombineKeys(uint64_t a, uint64_t b) {
  const auto mix = [](uint64_t x) {
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
    return x ^ (x >> 31);
  };
  return mix(mix(a + 0x9E3779B97F4A7C15) + b);
}

// Entry `index` of the shuffle of [0, size) that `key` selects, in constant
// time and space: a Feistel network, repeated until it lands inside the range.
inline int64_t Permute(int64_t index, int64_t size, uint64_t key) {
  const int half = (std::bit_width(static_cast<uint64_t>(size)) + 1) / 2;
  const uint64_t mask = (uint64_t{1} << half) - 1;
  do {
    uint64_t left = index >> half;
    uint64_t right = index & mask;
    for (int round = 0; round < 6; round += 2) {
      left ^= CombineKeys(key + round, right) & mask;
      right ^= CombineKeys(key + round + 1, left) & mask;
    }
    index = left << half | right;
  } while (index >= size);
  return index;
}

// The `n`th number that is not left out. For each one that is, `gaps` has how
// many kept ones precede it.
inline int64_t SkipGaps(int64_t n, std::span<const int64_t> gaps) {
  return n + (std::ranges::upper_bound(gaps, n) - gaps.begin());
}

}  // namespace traind

#endif  // WORKER_DATA_PERMUTATION_H_
