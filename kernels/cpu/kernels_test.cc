#include "kernels/cpu/kernels.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "kernels/conformance.h"
#include "kernels/cpu/aligned_memory.h"
#include "kernels/cpu/bf16_instructions.h"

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

// Instructions that this processor lacks are emulated.
class Bf16InstructionsTest : public testing::TestWithParam<Bf16Instructions> {
 protected:
  Bf16InstructionsTest() { ChooseBf16Instructions(GetParam()); }
  ~Bf16InstructionsTest() override { ChooseBf16Instructions(before_); }

  // No result may depend on what earlier calls left in a thread's scratch.
  static ParallelFor WithSpoiledScratch(int threads) {
    return [threads](int64_t count, int64_t grain, const RangeTask& task) {
      OnThreads(threads)(count, grain, [&](int64_t begin, int64_t end) {
        constexpr int64_t kWords = 1 << 18;
        std::memset(ThreadScratch(kWords), 0xFF, kWords * sizeof(float));
        task(begin, end);
      });
    };
  }

 private:
  const Bf16Instructions before_ = ChosenBf16Instructions();
};

// Multiplies on several numbers of threads, with b packed beforehand and not.
void MultiplyInAllWays(const GemmCall& call,
                       const std::function<ParallelFor(int)>& on_threads) {
  const std::span c(static_cast<char*>(call.c.values.data),
                    static_cast<char*>(call.c.At(call.rows, 0).data));
  const std::vector before(c.begin(), c.end());
  Gemm(call, {1, on_threads(1)});
  const std::vector alone(c.begin(), c.end());
  const bool bf16 = call.a.values.bf16 && call.b.values.bf16;
  // A 4-bit factor must give the bits of one that is decoded beforehand.
  Matrix b = call.b;
  std::vector<float> decoded;
  if (call.b_blocks != nullptr) {
    decoded.resize((call.depth - 1) * b.row_stride +
                   (call.columns - 1) * b.column_stride + 1);
    b.values.data = decoded.data();
    for (int64_t i = 0; i < std::ssize(decoded); ++i)
      b.values.Set(i, FourBitElement(call.b_levels, call.b_blocks, i));
  }
  std::vector<float> packed(PackedWords(call.depth, call.columns, bf16), NAN);
  Pack(b, call.depth, call.columns, bf16, packed.data(), on_threads(2));
  for (const auto& [threads, packed_b] :
       {std::pair<int, float*>(2, nullptr), {7, nullptr}, {3, packed.data()}}) {
    std::ranges::copy(before, c.begin());
    Gemm(call, {threads, on_threads(threads)}, packed_b);
    EXPECT_TRUE(std::memcmp(c.data(), alone.data(), c.size()) == 0) << threads;
  }
}

TEST_P(Bf16InstructionsTest,
       ProductsMatchTheReferenceWithTheSameBitsInAllWays) {
  OnEveryTarget(
      [](const ParallelFor& /*threads*/) {
        ExpectGemmMatchesReference([](const GemmCall& call) {
          MultiplyInAllWays(call, WithSpoiledScratch);
        });
      },
      {1});
}

TEST_P(Bf16InstructionsTest, ATallBf16ResultIsRoundedOnlyOnce) {
  // A bf16 sum would stop growing at 256.
  constexpr int64_t kRows = 7000, kColumns = 3, kDepth = 1280;
  std::vector<uint16_t> ones(kDepth, scalar::ToNearestBf16(1.0f));
  std::vector<uint16_t> c(kRows * kColumns);
  Gemm({kRows,
        kColumns,
        kDepth,
        {{ones.data(), true}, 0, 1},
        {{ones.data(), true}, 1, 0},
        {{c.data(), true}, kColumns, 1}},
       {2, OnThreads(2)});
  EXPECT_EQ(std::ranges::count(c, scalar::ToNearestBf16(1.0f * kDepth)),
            kRows * kColumns);
}

TEST_P(Bf16InstructionsTest, AttentionMatchesTheReference) {
  OnEveryTarget(
      [](const ParallelFor& /*threads*/) {
        const Threads threads{3, WithSpoiledScratch(3)};
        ExpectAttentionMatchesReference(
            [&](auto call) { Attend(call, threads); },
            [&](auto call) { AttendBackward(call, threads); },
            /*rounds_weights=*/GetParam() != Bf16Instructions::kNone);
      },
      {1});
}

INSTANTIATE_TEST_SUITE_P(All, Bf16InstructionsTest,
                         testing::Values(Bf16Instructions::kNone,
                                         Bf16Instructions::kAvx512Bf16,
                                         Bf16Instructions::kAmx),
                         [](const auto& test) {
                           return std::string(NameOf(test.param));
                         });

}  // namespace
}  // namespace traind::kernels::cpu
