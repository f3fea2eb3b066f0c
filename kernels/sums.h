// The second stage of a norm: it adds up blocks' sums of squares in runs, so
// that little is left for the host to fetch and add.
#ifndef KERNELS_SUMS_H_
#define KERNELS_SUMS_H_

#include <cstdint>

#include "kernels/portable.h"

namespace traind::kernels {

// Run i is the values from starts[i] up to starts[i + 1].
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
