#include "kernels/cpu/delta_rule.h"

#include <atomic>
#include <cmath>

#include "kernels/cpu/aligned_memory.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/delta_rule.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/values-inl.h"

HWY_BEFORE_NAMESPACE();
namespace traind::kernels::cpu::HWY_NAMESPACE {
namespace {

#include "kernels/delta_rule-inl.h"

struct OneThread {
  template <typename Task>
  HWY_INLINE static void ForEach(int count, Task task) {
    for (int n = 0; n < count; ++n) task(n);
  }

  static void Multiply(const FloatMatrix& a, const FloatMatrix& b,
                       const FloatMatrix& c, bool accumulate) {
    static const Threads alone{
        1, [](int64_t count, int64_t /*grain*/, const RangeTask& task) {
          task(0, count);
        }};
    const auto view = [](const FloatMatrix& matrix) {
      return Matrix{{matrix.data}, matrix.row_stride, matrix.column_stride};
    };
    Gemm({c.rows, c.columns, a.columns, view(a), view(b), view(c),
          accumulate ? view(c) : Matrix{}},
         alone);
  }
};

}  // namespace

void RunHead(const DeltaRuleCall& call, int64_t task, float* scratch) {
  RunDeltaRule<OneThread>(call, task, scratch);
}

}  // namespace traind::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace traind::kernels::cpu {

HWY_EXPORT(RunHead);

void DeltaRule(const DeltaRuleCall& call, const ParallelFor& parallel_for) {
  // Segments differ in length, so each thread takes the next task that is left.
  std::atomic<int64_t> next = 0;
  parallel_for(TasksOf(call), /*grain=*/1, [&](int64_t, int64_t) {
    // The products use ThreadScratch.
    thread_local AlignedMemory memory;
    float* scratch =
        memory.Reserve(DeltaRuleCall::ScratchOf(call.key_dim, call.value_dim));
    for (int64_t task = next++; task < TasksOf(call); task = next++)
      HWY_DYNAMIC_DISPATCH(RunHead)(call, task, scratch);
  });
}

}  // namespace traind::kernels::cpu
#endif  // HWY_ONCE
