#ifndef WORKER_DATA_EXAMPLE_H_
#define WORKER_DATA_EXAMPLE_H_

#include <algorithm>
#include <cstdint>
#include <vector>

namespace traind {

inline constexpr int32_t kNoLabel = -100;

struct Example {
  std::vector<int32_t> tokens;
  // The labels are not shifted, as in Transformers. Each is the token itself if
  // it is trained on, and kNoLabel otherwise.
  std::vector<int32_t> labels;
  // Attention and position ids stay within a segment. The first segment starts
  // at 0. A segment's first token has no label, because nothing predicts it.
  std::vector<int32_t> segment_starts;

  int64_t TrainedTokens() const {
    return labels.size() - std::ranges::count(labels, kNoLabel);
  }
};

}  // namespace traind

#endif  // WORKER_DATA_EXAMPLE_H_
