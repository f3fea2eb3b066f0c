// Serves the source files of the Decoder.
#ifndef MODEL_ACQUIRED_WEIGHTS_H_
#define MODEL_ACQUIRED_WEIGHTS_H_

#include <exception>
#include <span>

#include "worker/model/decoder.h"

namespace traind {

// Holds a group's weights for as long as it exists. The groups in `next` arrive
// meanwhile.
class AcquiredWeights {
 public:
  AcquiredWeights(WeightStore& store, const ParameterGroup& group,
                  WeightUse use, const ForwardResult& forward,
                  std::span<const ParameterGroup> next = {})
      : store_(store), group_(group), use_(use) {
    store.Acquire(group, use);
    for (const ParameterGroup& later : next) store.Prefetch(later);
    // The store may have timed a wait for the other ranks.
    forward.Enter(use == WeightUse::kForward ? PhaseClock::kForward
                                             : PhaseClock::kBackward);
  }
  AcquiredWeights(const AcquiredWeights&) = delete;
  AcquiredWeights& operator=(const AcquiredWeights&) = delete;

  // A pass that has thrown must start no collective, as the attempt is over.
  ~AcquiredWeights() {
    if (std::uncaught_exceptions() == 0) store_.Release(group_, use_);
  }

 private:
  WeightStore& store_;
  const ParameterGroup group_;
  const WeightUse use_;
};

}  // namespace traind

#endif  // MODEL_ACQUIRED_WEIGHTS_H_
