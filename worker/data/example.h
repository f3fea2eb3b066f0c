#ifndef WORKER_DATA_EXAMPLE_H_
#define WORKER_DATA_EXAMPLE_H_

#include <algorithm>
#include <cstdint>
#include <vector>

namespace traind {

inline constexpr int32_t kNoLabel = -100;

struct Example {
  std::vector<int32_t> tokens;
  // Unshifted: the token itself where it is trained on, else kNoLabel.
  std::vector<int32_t> labels;
  // Attention and positions stay within a segment. The first starts at 0.
  // Nothing predicts a segment's first token, so it has no label.
  std::vector<int32_t> segment_starts;

  int64_t TrainedTokens() const {
    return labels.size() - std::ranges::count(labels, kNoLabel);
  }
};

}  // namespace traind

#endif  // WORKER_DATA_EXAMPLE_H_
