#ifndef WORKER_OPTIM_PERCENTILE_CLIPPING_H_
#define WORKER_OPTIM_PERCENTILE_CLIPPING_H_

#include <algorithm>
#include <cstdint>
#include <vector>

namespace traind {

inline constexpr int kNormHistory = 100;

// Records a tensor's gradient norm in `history`, which holds the last
// kNormHistory norms, and returns the factor by which to clip the gradient. The
// limit is entry number `percentile` of the sorted history, counting from 0.
// The first call fills the whole history with its norm.
inline double ClipToPercentile(int percentile, int64_t step, double norm,
                               std::vector<double>& history) {
  history.resize(kNormHistory, norm);
  history[step % kNormHistory] = norm;
  std::vector<double> sorted = history;
  std::ranges::nth_element(sorted, sorted.begin() + percentile);
  return norm > sorted[percentile] ? sorted[percentile] / norm : 1;
}

}  // namespace traind

#endif  // WORKER_OPTIM_PERCENTILE_CLIPPING_H_
