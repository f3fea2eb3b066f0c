// Runs the CUDA kernels on a GPU, and skips without one.

#include <gtest/gtest.h>

#include <memory>

#include "kernels/conformance.h"
#include "kernels/cuda/kernels.h"
#include "kernels/mirrors.h"

namespace traind::kernels::cuda {
namespace {

std::shared_ptr<void> AllocateOnGpu(int64_t bytes) {
  void* memory = nullptr;
  EXPECT_EQ(cudaMalloc(&memory, bytes), cudaSuccess);
  return {memory, [](void* start) { EXPECT_EQ(cudaFree(start), cudaSuccess); }};
}

void CopyEitherWay(const void* from, int64_t bytes, void* to) {
  EXPECT_EQ(cudaMemcpy(to, from, bytes, cudaMemcpyDefault), cudaSuccess);
}

class GpuTest : public testing::Test {
 protected:
  void SetUp() override {
    int count = 0;
    if (cudaGetDeviceCount(&count) != cudaSuccess || count == 0) {
      GTEST_SKIP() << "no GPU";
    }
  }
};

TEST_F(GpuTest, UpdateMatchesTheReference) {
  ExpectUpdateMatchesReference([](const UpdateCall& call) {
    Mirrors mirrors(AllocateOnGpu, CopyEitherWay);
    EXPECT_EQ(Update(mirrors.Add(call), nullptr), cudaSuccess);
    mirrors.CopyBack();
  });
}

TEST_F(GpuTest, SumRunsMatchesTheReference) {
  ExpectSumRunsMatchesReference([](const SumRunsCall& call) {
    Mirrors mirrors(AllocateOnGpu, CopyEitherWay);
    EXPECT_EQ(SumRuns(mirrors.Add(call), nullptr), cudaSuccess);
    mirrors.CopyBack();
  });
}

TEST_F(GpuTest, BlockSquaresMatchesTheReference) {
  ExpectBlockSquaresMatchesReference([](auto values, auto blocks, auto sums) {
    Mirrors mirrors(AllocateOnGpu, CopyEitherWay);
    EXPECT_EQ(BlockSquares(mirrors.Add(values, blocks * kBlockSize), blocks,
                           mirrors.Add(sums, blocks), nullptr),
              cudaSuccess);
    mirrors.CopyBack();
  });
}

TEST_F(GpuTest, DropoutMatchesTheReference) {
  ExpectDropoutMatchesReference([](const DropoutCall& call) {
    Mirrors mirrors(AllocateOnGpu, CopyEitherWay);
    EXPECT_EQ(Dropout(mirrors.Add(call), nullptr), cudaSuccess);
    mirrors.CopyBack();
  });
}

TEST_F(GpuTest, LayersMatchTheReference) {
  // The host and the device see pinned memory at the same address.
  void* memory = nullptr;
  ASSERT_EQ(cudaMallocHost(&memory, kConformanceBytes), cudaSuccess);
  ExpectLayersMatchReference(
      [](const LayerCall& call) {
        EXPECT_EQ(cuda::Run(call, nullptr), cudaSuccess);
        EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
      },
      memory);
  EXPECT_EQ(cudaFreeHost(memory), cudaSuccess);
}

}  // namespace
}  // namespace traind::kernels::cuda
