// Defines the bodies of the CUDA kernels BlockSquares, SumRuns and Dropout.
#ifndef KERNELS_CUDA_WARP_KERNELS_H_
#define KERNELS_CUDA_WARP_KERNELS_H_

#include <cstdint>

#include "kernels/cuda/packs.h"
#include "kernels/cuda/warp.h"
#include "kernels/dropout.h"
#include "kernels/sums.h"

namespace traind::kernels::cuda {

template <typename Warp>
TRAIND_PORTABLE void BlockSquaresWarp(const float* values, int64_t block,
                                      float* sums) {
  PerLane<Warp, Share<float>> shares;
  Warp::ForEachLane([&](int lane) {
    shares[lane] = LoadShare(values + block * kBlockSize, lane);
  });
  StoreSumOfSquares<Warp>(shares, sums + block);
}

// Returns the number of warps to launch. Each lane adds up one run.
inline int64_t WarpsFor(const SumRunsCall& call) {
  return (call.runs + kWarpLanes - 1) / kWarpLanes;
}

template <typename Warp>
TRAIND_PORTABLE void SumRunsWarp(const SumRunsCall& call, int64_t warp) {
  Warp::ForEachLane([&](int lane) {
    const int64_t run = warp * kWarpLanes + lane;
    if (run < call.runs) SumRun(call, run);
  });
}

template <typename Warp>
TRAIND_PORTABLE void DropoutWarp(const DropoutCall& call, int64_t row) {
  const DropoutRowKey key = MakeRowKey(call, row);
  const Values values = call.values + row * call.width;
  Warp::ForEachLane([&](int lane) {
    for (int64_t i = lane * kPackSize; i < call.width; i += kWarpSpan) {
      Pack x = LoadPack(values, i, call.width);
      ForEachElement([&](int j) {
        x[j] = IsDropped(call, key, i + j) ? 0 : x[j] * call.scale();
      });
      StorePack(x, values, i, call.width);
    }
  });
}

}  // namespace traind::kernels::cuda

#endif  // KERNELS_CUDA_WARP_KERNELS_H_
