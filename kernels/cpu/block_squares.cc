#include "kernels/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/block_squares.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace traind::kernels::cpu::HWY_NAMESPACE {

void SumSquares(const float* values, int64_t blocks, float* sums) {
  for (int64_t block = 0; block < blocks; ++block, values += kBlockSize) {
    float columns[32];
    for (int column = 0; column < 32; column += kLanes) {
      Floats sum = hn::Zero(kF32);
      HWY_UNROLL(8)
      for (int i = column; i < kBlockSize; i += 32) {
        const Floats value = hn::LoadU(kF32, values + i);
        sum = Fma(value, value, sum);
      }
      hn::StoreU(sum, kF32, columns + column);
    }
    // Not ReduceSum, whose order depends on the instruction set.
    HWY_UNROLL(5)
    for (int half = 16; half > 0; half /= 2) {
      for (int i = 0; i < half; ++i) columns[i] += columns[i + half];
    }
    sums[block] = columns[0];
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

}  // namespace traind::kernels::cpu
#endif  // HWY_ONCE
