#ifndef WORKER_OPTIM_PERCENTILE_CLIPPING_H_
#define WORKER_OPTIM_PERCENTILE_CLIPPING_H_

#include <algorithm>
#include <cstdint>
#include <vector>

namespace traind {

inline constexpr int kNormHistory = 100;

// Records a tensor's gradient norm in its `history`, and returns the factor
// that brings it down to the history's entry number `percentile`, from 0 in
// rising order. The first norm fills the history.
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
