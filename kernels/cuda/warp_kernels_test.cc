// Runs the CUDA kernels' source on the host, lane by lane.

#include "kernels/cuda/warp_kernels.h"

#include <gtest/gtest.h>

#include <array>

#include "kernels/conformance.h"
#include "kernels/cuda/warp_layers.h"
#include "kernels/cuda/warp_update.h"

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

void UpdateBlock(const UpdateCall& call, int64_t block) {
  scalar::WithRule(call.step.rule, [&]<typename Rule>(Rule) {
    call.step.trial ? UpdateWarp<HostWarp, Rule, true>(call, block)
                    : UpdateWarp<HostWarp, Rule, false>(call, block);
  });
}

TEST(WarpKernelsTest, UpdateMatchesTheReference) {
  ExpectUpdateMatchesReference([](const UpdateCall& call) {
    for (int64_t block = 0; block < call.blocks; ++block)
      UpdateBlock(call, block);
  });
}

TEST(WarpKernelsTest, UpdateReachesFarBlocks) {
  ExpectUpdateReachesFarBlocks(UpdateBlock);
}

TEST(WarpKernelsTest, SumRunsMatchesTheReference) {
  ExpectSumRunsMatchesReference([](const SumRunsCall& call) {
    for (int64_t warp = 0; warp < WarpsFor(call); ++warp) {
      SumRunsWarp<HostWarp>(call, warp);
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

TEST(WarpKernelsTest, LayersMatchTheReference) {
  ExpectLayersMatchReference([](const LayerCall& call) {
    std::visit(
        [](const auto& one) {
          // Backwards, as no warp may depend on another.
          for (int64_t warp = WarpsFor(one) - 1; warp >= 0; --warp)
            RunWarp<HostWarp>(one, warp);
        },
        call);
  });
}

}  // namespace
}  // namespace traind::kernels::cuda
