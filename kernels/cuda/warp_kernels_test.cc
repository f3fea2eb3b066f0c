// Runs the CUDA kernels' source on the host, lane by lane.

#include "kernels/cuda/warp_kernels.h"

#include <gtest/gtest.h>

#include <array>

#include "kernels/conformance.h"
#include "kernels/cuda/shared_kernels.h"
#include "kernels/cuda/warp_layers.h"
#include "kernels/cuda/warp_norms.h"
#include "kernels/cuda/warp_update.h"

namespace traind::kernels::cuda {
namespace {

template <int kLanes>
struct HostLanes {
  template <typename T>
  using PerLane = std::array<T, kLanes>;

  // Backwards, as no lane may depend on an earlier one.
  template <typename Task>
  static void ForEachLane(Task task) {
    for (int lane = kLanes - 1; lane >= 0; --lane) task(lane);
  }

  template <typename T, typename Fold>
  static T Reduce(PerLane<T> lanes, Fold fold) {
    for (int half = kLanes / 2; half > 0; half /= 2) {
      for (int i = 0; i < half; ++i) lanes[i] = fold(lanes[i], lanes[i + half]);
    }
    return lanes[0];
  }

  static void Sync() {}

  template <typename T>
  static T& Shared() {
    static T value;
    return value;
  }

  static void AddAcross(PerLane<float>& lanes, int first, int end) {
    for (int bit = first; bit < end; bit *= 2) {
      const PerLane<float> before = lanes;
      for (int i = 0; i < kLanes; ++i) lanes[i] += before[i ^ bit];
    }
  }
};

using HostWarp = HostLanes<kWarpLanes>;
using HostBlock = HostLanes<kBlockLanes>;

// Backwards, as no warp or block may depend on another.
template <typename Call>
void RunLayer(const Call& call) {
  if constexpr (kTakesBlocks<Call>) {
    WithHeldPacks(call.width, [&]<typename Held>(Held) {
      for (int64_t block = BlocksFor(call) - 1; block >= 0; --block)
        RunBlock<HostBlock, Held::value>(call, block);
    });
  } else {
    for (int64_t task = TasksOf(call) - 1; task >= 0; --task)
      RunWarp<HostWarp>(call, task);
  }
}

void RunLayer(const DeltaRuleCall& call) {
  for (int64_t worker = BlocksFor(call) - 1; worker >= 0; --worker)
    RunWorker<HostBlock>(call, worker);
}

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
    std::visit([](const auto& one) { RunLayer(one); }, call);
  });
}

}  // namespace
}  // namespace traind::kernels::cuda
