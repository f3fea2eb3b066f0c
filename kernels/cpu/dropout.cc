#include "kernels/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/dropout.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace traind::kernels::cpu::HWY_NAMESPACE {

HWY_INLINE Word MixLanes(Word x) {
  x = (x ^ hn::ShiftRight<16>(x)) * Splat(kMixFactor1);
  x = (x ^ hn::ShiftRight<15>(x)) * Splat(kMixFactor2);
  return x ^ hn::ShiftRight<16>(x);
}

void DropRows(DropoutCall call, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) {
    const DropoutRowKey key = MakeRowKey(call, row);
    float* values = call.values + row * call.width;
    int64_t column = 0;
    for (; column + kLanes <= call.width; column += kLanes) {
      const Word index =
          hn::Iota(kU32, key.inner + static_cast<uint32_t>(column));
      const Word draw = MixLanes(MixLanes(index) ^ Splat(key.outer));
      const auto dropped = hn::RebindMask(kF32, draw < Splat(call.threshold()));
      const Real kept = hn::LoadU(kF32, values + column) * Splat(call.scale());
      hn::StoreU(hn::IfThenZeroElse(dropped, kept), kF32, values + column);
    }
    for (; column < call.width; ++column) DropElement(call, key, row, column);
  }
}

}  // namespace traind::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace traind::kernels::cpu {

HWY_EXPORT(DropRows);

void Dropout(const DropoutCall& call, const ParallelFor& parallel_for) {
  const int64_t grain = 1 + 32768 / Max<int64_t>(call.width, 1);
  parallel_for(call.groups * call.tokens, grain,
               [&](int64_t begin, int64_t end) {
                 HWY_DYNAMIC_DISPATCH(DropRows)(call, begin, end);
               });
}

}  // namespace traind::kernels::cpu
#endif  // HWY_ONCE
