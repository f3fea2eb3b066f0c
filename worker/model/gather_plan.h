// Decides where the whole values and gradients of each group lie while a pass
// uses them, if the weights are sharded. All groups share one piece of memory
// and each has a fixed place in it, so a step allocates nothing.
//
// The memory has these parts, where A and B hold alternate decoder layers:
//
//   | final norm | values of A | values of B, gradients of A | gradients of B |
//                              | or values of a table        | or of a table  |
//
// The last layer is an A. So it stays in place while the head runs, and runs
// backward while the head's gradients are still being summed.
#ifndef WORKER_MODEL_GATHER_PLAN_H_
#define WORKER_MODEL_GATHER_PLAN_H_

#include <cstdint>
#include <vector>

#include "worker/model/parameters.h"

namespace traind {

struct ByteRange {
  int64_t end() const { return first + count; }
  bool Overlaps(const ByteRange& other) const {
    return count > 0 && other.count > 0 && first < other.end() &&
           other.first < end();
  }

  int64_t first = 0;
  int64_t count = 0;
};

struct GatherPlan {
  struct Place {
    ByteRange values, gradients;
  };

  GatherPlan(const Parameters& parameters, const Parameters::Layout& layout);

  // These follow Parameters::groups and Parameters::PlanBuckets.
  std::vector<Place> groups, buckets;
  int64_t bytes = 0;
};

}  // namespace traind

#endif  // WORKER_MODEL_GATHER_PLAN_H_
