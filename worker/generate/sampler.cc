#include "worker/generate/sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

namespace traind {

int32_t Sampler::Next(std::vector<float> logits,
                      std::span<const int32_t> history) {
  if (options_.repetition_penalty != 1) {
    for (const int32_t id : std::set(history.begin(), history.end())) {
      logits[id] *= logits[id] < 0 ? options_.repetition_penalty
                                   : 1 / options_.repetition_penalty;
    }
  }
  const auto best = std::ranges::max_element(logits);
  if (options_.temperature == 0) return best - logits.begin();
  const double uniform = (random_() >> 11) * 0x1p-53;
  // If no token is left out, their order does not matter, and sorting is slow.
  if (options_.top_k == 0 && options_.top_p == 1) {
    const float highest = *best, coldness = 1 / options_.temperature;
    for (float& logit : logits) logit = std::exp((logit - highest) * coldness);
    double left = uniform * std::accumulate(logits.begin(), logits.end(), 0.0);
    const auto drawn = std::ranges::find_if(
        logits, [&](float weight) { return (left -= weight) < 0; });
    return (drawn != logits.end() ? drawn : best) - logits.begin();
  }

  std::vector<int32_t> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  const int64_t count = options_.top_k > 0
                            ? std::min(options_.top_k, std::ssize(ids))
                            : std::ssize(ids);
  std::ranges::partial_sort(ids, ids.begin() + count, {}, [&](int32_t id) {
    return std::pair(-logits[id], id);
  });
  std::vector<double> sums(count);
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) {
    sums[i] = sum +=
        std::exp((logits[ids[i]] - logits[ids[0]]) / options_.temperature);
  }
  const double kept = *std::ranges::lower_bound(sums, options_.top_p * sum);
  return ids[std::ranges::lower_bound(sums, uniform * kept) - sums.begin()];
}

}  // namespace traind
