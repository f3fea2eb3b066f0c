#include "kernels/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/block_squares.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace traind::kernels::cpu::HWY_NAMESPACE {

void SumSquares(const float* values, int64_t blocks, float* sums) {
  for (int64_t block = 0; block < blocks; ++block) {
    sums[block] = SumOfSquares(values + block * kBlockSize);
  }
}

}  // namespace traind::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace traind::kernels::cpu {

HWY_EXPORT(SumSquares);

void BlockSquares(const float* values, int64_t blocks, float* sums,
                  const ParallelFor& parallel_for) {
  parallel_for(blocks, /*grain=*/256, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(SumSquares)(values + begin * kBlockSize, end - begin,
                                     sums + begin);
  });
}

void SumRuns(const SumRunsCall& call, const ParallelFor& parallel_for) {
  parallel_for(call.runs, /*grain=*/256, [&](int64_t begin, int64_t end) {
    for (int64_t run = begin; run < end; ++run) SumRun(call, run);
  });
}

}  // namespace traind::kernels::cpu
#endif  // HWY_ONCE
