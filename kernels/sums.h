// Defines the second stage of computing an L2 norm. It adds up runs of the sums
// that BlockSquares wrote, so that the host has few values to fetch and add.
#ifndef KERNELS_SUMS_H_
#define KERNELS_SUMS_H_

#include <cstdint>

#include "kernels/portable.h"

namespace traind::kernels {

// Overwrites sums[i] with the sum of the values in [starts[i], starts[i + 1]),
// for each i < runs.
struct SumRunsCall {
  const float* values;
  const int64_t* starts;
  int64_t runs;
  double* sums;
};

TRAIND_PORTABLE void SumRun(const SumRunsCall& call, int64_t run) {
  double sum = 0;
  for (int64_t i = call.starts[run]; i < call.starts[run + 1]; ++i) {
    sum += call.values[i];
  }
  call.sums[run] = sum;
}

}  // namespace traind::kernels

#endif  // KERNELS_SUMS_H_
