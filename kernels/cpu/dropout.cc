#include "kernels/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/dropout.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/values-inl.h"

HWY_BEFORE_NAMESPACE();
namespace traind::kernels::cpu::HWY_NAMESPACE {

void DropRows(DropoutCall call, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) {
    const DropoutRowKey key = MakeRowKey(call, row);
    const Values values = call.values + row * call.width;
    for (int64_t i = 0; i < call.width; i += kLanes) {
      const Word inner = hn::Iota(kU32, key.inner + static_cast<uint32_t>(i));
      Store(Dropped(call, inner, Splat(key.outer), Load(values, i, call.width)),
            values, i, call.width);
    }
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
