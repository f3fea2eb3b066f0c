#include "kernels/cpu/kernels.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <span>
#include <thread>
#include <vector>

#include "kernels/conformance.h"

namespace traind::kernels::cpu {
namespace {

ParallelFor OnThreads(int threads) {
  return [threads](int64_t count, int64_t /*grain*/, const RangeTask& task) {
    std::vector<std::jthread> running(threads);
    for (int i = 0; i < threads; ++i) {
      running[i] =
          std::jthread(task, count * i / threads, count * (i + 1) / threads);
    }
  };
}

// Runs `check` for each instruction set of this CPU, on several thread counts.
template <typename Check>
void OnEveryTarget(Check check,
                   const std::vector<int>& thread_counts = {1, 2, 7}) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    EXPECT_STREQ(InstructionSet(), hwy::TargetName(target));
    for (const int threads : thread_counts) {
      SCOPED_TRACE(testing::Message() << InstructionSet() << ", " << threads);
      check(OnThreads(threads));
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(CpuKernelsTest, UpdateMatchesTheReference) {
  OnEveryTarget([](const ParallelFor& threads) {
    ExpectUpdateMatchesReference([&](auto call) { Update(call, threads); });
  });
}

TEST(CpuKernelsTest, UpdateReachesFarBlocks) {
  ExpectUpdateReachesFarBlocks([](const UpdateCall& call, int64_t block) {
    Update(call, [&](int64_t count, int64_t, const RangeTask& task) {
      task(block, count);
    });
  });
}

TEST(CpuKernelsTest, SumRunsMatchesTheReference) {
  ExpectSumRunsMatchesReference([](auto call) { SumRuns(call, OnThreads(3)); });
}

TEST(CpuKernelsTest, BlockSquaresMatchesTheReference) {
  OnEveryTarget([](const ParallelFor& threads) {
    ExpectBlockSquaresMatchesReference(
        [&](auto values, auto blocks, auto sums) {
          BlockSquares(values, blocks, sums, threads);
        });
  });
}

TEST(CpuKernelsTest, DropoutMatchesTheReference) {
  OnEveryTarget([](const ParallelFor& threads) {
    ExpectDropoutMatchesReference([&](auto call) { Dropout(call, threads); });
  });
}

TEST(CpuKernelsTest, LayersMatchTheReference) {
  OnEveryTarget(
      [](const ParallelFor& threads) {
        ExpectLayersMatchReference([&](auto call) { cpu::Run(call, threads); });
      },
      {3});
}

TEST(CpuKernelsTest, ProductsMatchTheReferenceWithTheSameBitsOnAnyThreads) {
  OnEveryTarget(
      [](const ParallelFor& /*threads*/) {
        ExpectProductMatchesReference([](const ProductCall& call) {
          const std::span c(call.c, call.rows * call.c_row_stride);
          const std::vector before(c.begin(), c.end());
          Multiply(call, {1, OnThreads(1)});
          const std::vector alone(c.begin(), c.end());
          for (const int threads : {2, 6, 7}) {
            std::ranges::copy(before, c.begin());
            Multiply(call, {threads, OnThreads(threads)});
            EXPECT_TRUE(std::ranges::equal(c, alone)) << threads;
          }
        });
      },
      {1});
}

TEST(CpuKernelsTest, AttentionMatchesTheReference) {
  OnEveryTarget(
      [](const ParallelFor& threads) {
        ExpectAttentionMatchesReference(
            [&](auto call) { Attend(call, {3, threads}); },
            [&](auto call) { AttendBackward(call, {3, threads}); });
      },
      {3});
}

}  // namespace
}  // namespace traind::kernels::cpu
