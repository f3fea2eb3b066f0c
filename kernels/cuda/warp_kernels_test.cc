// Runs the CUDA kernels' source on the host, lane by lane.

#include "kernels/cuda/warp_kernels.h"

#include <gtest/gtest.h>

#include <array>

#include "kernels/conformance.h"

namespace traind::kernels::cuda {
namespace {

struct HostWarp {
  template <typename T>
  using PerLane = std::array<T, kWarpLanes>;

  template <typename Task>
  static void ForEachLane(Task task) {
    for (int lane = 0; lane < kWarpLanes; ++lane) task(lane);
  }

  template <typename T, typename Fold>
  static T Reduce(PerLane<T> lanes, Fold fold) {
    for (int half = kWarpLanes / 2; half > 0; half /= 2) {
      for (int i = 0; i < half; ++i) lanes[i] = fold(lanes[i], lanes[i + half]);
    }
    return lanes[0];
  }
};

TEST(WarpKernelsTest, AdamWMatchesTheReference) {
  ExpectAdamWMatchesReference([](auto step, auto segments) {
    const Segment& last = segments.back();
    for (int64_t block = 0; block < last.blocks_before + last.blocks; ++block) {
      AdamWWarp<HostWarp>(step, segments.data(), segments.size(), block);
    }
  });
}

TEST(WarpKernelsTest, BlockSquaresMatchesTheReference) {
  ExpectBlockSquaresMatchesReference([](auto values, auto blocks, auto sums) {
    for (int64_t block = 0; block < blocks; ++block) {
      BlockSquaresWarp<HostWarp>(values, block, sums);
    }
  });
}

TEST(WarpKernelsTest, DropoutMatchesTheReference) {
  ExpectDropoutMatchesReference([](auto call) {
    for (int64_t row = 0; row < call.groups * call.tokens; ++row) {
      DropoutWarp<HostWarp>(call, row);
    }
  });
}

}  // namespace
}  // namespace traind::kernels::cuda
