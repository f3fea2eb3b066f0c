#ifndef WORKER_DATA_POOL_H_
#define WORKER_DATA_POOL_H_

#include <cstdint>
#include <vector>

#include "worker/data/blend.h"

namespace traind {

// Assigns draws to sources by weights that may change over time. After a
// change, each source continues where it was, so no sample is skipped or
// repeated.
class Pool {
 public:
  struct Phase {
    int64_t first_draw;
    std::vector<int64_t> weights;
    // Counts each source's draws before this phase.
    std::vector<int64_t> drawn;
  };

  // Sets the weights from `first_draw` on. That must be 0 in the first call,
  // and must never decrease. Setting the same weights again changes nothing.
  void SetWeights(int64_t first_draw, const std::vector<int64_t>& weights) {
    if (!phases_.empty() && phases_.back().weights == weights) return;
    std::vector<int64_t> drawn = CountDraws(first_draw);
    drawn.resize(weights.size());
    phases_.push_back({first_draw, weights, std::move(drawn)});
  }

  Draw At(int64_t draw) const {
    const Phase& phase = PhaseOf(draw);
    Draw found = Blend(draw - phase.first_draw, phase.weights);
    found.count += phase.drawn[found.branch];
    return found;
  }

  // Returns how many of the first `draws` draws go to each source.
  std::vector<int64_t> CountDraws(int64_t draws) const {
    std::vector<int64_t> counts;
    if (phases_.empty()) return counts;
    const Phase& phase = PhaseOf(draws);
    CountBlend(draws - phase.first_draw, phase.weights, counts);
    for (size_t i = 0; i < counts.size(); ++i) counts[i] += phase.drawn[i];
    return counts;
  }

  const std::vector<Phase>& phases() const { return phases_; }

 private:
  const Phase& PhaseOf(int64_t draw) const {
    auto phase = phases_.rbegin();
    while (phase->first_draw > draw) ++phase;
    return *phase;
  }

  std::vector<Phase> phases_;
};

}  // namespace traind

#endif  // WORKER_DATA_POOL_H_
