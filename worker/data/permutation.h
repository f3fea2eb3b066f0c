// Defines seeded hashing and shuffling. The order of every job's data depends
// on these exact results, so they must never change.
#ifndef WORKER_DATA_PERMUTATION_H_
#define WORKER_DATA_PERMUTATION_H_

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>

namespace traind {

// Hashes two keys into one. The order of the arguments matters.
inline uint64_t CombineKeys(uint64_t a, uint64_t b) {
  const auto mix = [](uint64_t x) {
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
    return x ^ (x >> 31);
  };
  return mix(mix(a + 0x9E3779B97F4A7C15) + b);
}

// Returns entry `index` of the permutation of [0, size) that `key` selects, in
// constant space and expected time. It applies a Feistel network repeatedly
// until the result is inside the range.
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

// Returns the `n`th number, counting from 0, that is not skipped. For each
// skipped number, `gaps` holds how many kept numbers precede it.
inline int64_t SkipGaps(int64_t n, std::span<const int64_t> gaps) {
  return n + (std::ranges::upper_bound(gaps, n) - gaps.begin());
}

}  // namespace traind

#endif  // WORKER_DATA_PERMUTATION_H_
