// Runs the CUDA kernels on a GPU, and skips without one.

#include <gtest/gtest.h>

#include <type_traits>
#include <vector>

#include "kernels/conformance.h"
#include "kernels/cuda/kernels.h"
#include "kernels/scalar.h"

namespace traind::kernels::cuda {
namespace {

// Device copies of host arrays. Those that are not const are copied back when
// this goes.
class Mirrors {
 public:
  ~Mirrors() {
    for (const Mirror& mirror : mirrors_) {
      if (mirror.host != nullptr) {
        EXPECT_EQ(cudaMemcpy(mirror.host, mirror.device, mirror.bytes,
                             cudaMemcpyDeviceToHost),
                  cudaSuccess);
      }
      EXPECT_EQ(cudaFree(mirror.device), cudaSuccess);
    }
  }

  template <typename T>
  T* Add(T* host, int64_t count) {
    if (host == nullptr || count == 0) return nullptr;
    Mirror& mirror = mirrors_.emplace_back(Mirror{.bytes = count * sizeof(T)});
    if constexpr (!std::is_const_v<T>) mirror.host = host;
    EXPECT_EQ(cudaMalloc(&mirror.device, mirror.bytes), cudaSuccess);
    EXPECT_EQ(
        cudaMemcpy(mirror.device, host, mirror.bytes, cudaMemcpyHostToDevice),
        cudaSuccess);
    return static_cast<T*>(mirror.device);
  }

 private:
  struct Mirror {
    void* host = nullptr;
    void* device = nullptr;
    size_t bytes = 0;
  };
  std::vector<Mirror> mirrors_;
};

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
  ExpectUpdateMatchesReference([](UpdateCall call) {
    std::vector<Segment> table(call.segments, call.segments + call.count);
    Mirrors mirrors;
    for (Segment& segment : table) {
      const int64_t elements = segment.blocks * kBlockSize;
      segment.exact = mirrors.Add(segment.exact, elements);
      segment.rounded = mirrors.Add(segment.rounded, elements);
      segment.gradients = mirrors.Add(segment.gradients, elements);
      segment.old_squares = mirrors.Add(segment.old_squares, segment.blocks);
      segment.new_squares = mirrors.Add(segment.new_squares, segment.blocks);
      segment.state =
          mirrors.Add(static_cast<char*>(segment.state),
                      segment.blocks * BlockBytes(LayoutOf(call.step.rule),
                                                  segment.quantized));
    }
    call.segments = mirrors.Add(table.data(), call.count);
    EXPECT_EQ(Update(call, nullptr), cudaSuccess);
  });
}

TEST_F(GpuTest, SumRunsMatchesTheReference) {
  ExpectSumRunsMatchesReference([](SumRunsCall call) {
    Mirrors mirrors;
    call.values = mirrors.Add(call.values, call.starts[call.runs]);
    call.starts = mirrors.Add(call.starts, call.runs + 1);
    call.sums = mirrors.Add(call.sums, call.runs);
    EXPECT_EQ(SumRuns(call, nullptr), cudaSuccess);
  });
}

TEST_F(GpuTest, BlockSquaresMatchesTheReference) {
  ExpectBlockSquaresMatchesReference([](auto values, auto blocks, auto sums) {
    Mirrors mirrors;
    EXPECT_EQ(BlockSquares(mirrors.Add(values, blocks * kBlockSize), blocks,
                           mirrors.Add(sums, blocks), nullptr),
              cudaSuccess);
  });
}

TEST_F(GpuTest, DropoutMatchesTheReference) {
  ExpectDropoutMatchesReference([](auto call) {
    Mirrors mirrors;
    char* values = static_cast<char*>(call.values.data);
    call.values.data =
        mirrors.Add(values, call.groups * call.tokens * call.width *
                                (call.values.bf16 ? 2 : 4));
    call.token_keys = mirrors.Add(call.token_keys, call.tokens);
    EXPECT_EQ(Dropout(call, nullptr), cudaSuccess);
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
