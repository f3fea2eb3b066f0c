#include "kernels/cuda/kernels.h"
#include "kernels/cuda/shared_kernels.h"
#include "kernels/cuda/warp_kernels.h"
#include "kernels/cuda/warp_layers.h"
#include "kernels/cuda/warp_norms.h"
#include "kernels/cuda/warp_update.h"

namespace traind::kernels::cuda {
namespace {

constexpr int kWarpsPerGroup = 8;
constexpr int kThreadsPerGroup = kWarpsPerGroup * kWarpLanes;

struct DeviceWarp {
  template <typename T>
  struct PerLane {
    __device__ T& operator[](int) { return value; }
    T value;
  };

  template <typename Task>
  __device__ static void ForEachLane(Task task) {
    task(threadIdx.x % kWarpLanes);
    __syncwarp();
  }

  template <typename T, typename Fold>
  __device__ static T Reduce(PerLane<T> lanes, Fold fold) {
    T value = lanes.value;
    for (int half = kWarpLanes / 2; half > 0; half /= 2) {
      value = fold(value, __shfl_xor_sync(0xFFFFFFFF, value, half));
    }
    return value;
  }

  __device__ static void AddAcross(PerLane<float>& lanes, int first, int end) {
    for (int bit = first; bit < end; bit *= 2)
      lanes.value += __shfl_xor_sync(0xFFFFFFFF, lanes.value, bit);
  }

#if __CUDA_ARCH__ >= 800
  __device__ static uint32_t Reduce(PerLane<uint32_t> lanes, Highest) {
    return __reduce_max_sync(0xFFFFFFFF, lanes.value);
  }
  __device__ static uint32_t Reduce(PerLane<uint32_t> lanes, Least) {
    return __reduce_min_sync(0xFFFFFFFF, lanes.value);
  }
  __device__ static uint32_t Reduce(PerLane<uint32_t> lanes, Sum) {
    return __reduce_add_sync(0xFFFFFFFF, lanes.value);
  }
#endif
};

struct DeviceBlock {
  template <typename T>
  using PerLane = DeviceWarp::PerLane<T>;

  template <typename Task>
  __device__ static void ForEachLane(Task task) {
    task(threadIdx.x);
  }

  __device__ static void Sync() { __syncthreads(); }

  template <typename T>
  __device__ static T& Shared() {
    __shared__ T value;
    return value;
  }

  template <typename Fold>
  __device__ static float Reduce(PerLane<float> lanes, Fold fold) {
    constexpr int kWarps = kBlockLanes / kWarpLanes;
    __shared__ float warp_results[kWarps];
    const float warp_result = DeviceWarp::Reduce(lanes, fold);
    // Other warps may still be reading the previous reduction.
    __syncthreads();
    if (threadIdx.x % kWarpLanes == 0)
      warp_results[threadIdx.x / kWarpLanes] = warp_result;
    __syncthreads();
    float value = warp_results[0];
    for (int i = 1; i < kWarps; ++i) value = fold(value, warp_results[i]);
    return value;
  }
};

__device__ int64_t WarpIndex() {
  return int64_t{blockIdx.x} * kWarpsPerGroup + threadIdx.x / kWarpLanes;
}

template <typename Rule, bool kTrial>
__global__ void __launch_bounds__(kThreadsPerGroup, /*groups at once=*/2)
    UpdateKernel(int64_t warps, UpdateCall call) {
  if (WarpIndex() >= warps) return;
  UpdateWarp<DeviceWarp, Rule, kTrial>(call, WarpIndex());
}

__global__ void BlockSquaresKernel(int64_t warps, const float* values,
                                   float* sums) {
  if (WarpIndex() >= warps) return;
  BlockSquaresWarp<DeviceWarp>(values, WarpIndex(), sums);
}

__global__ void SumRunsKernel(int64_t warps, SumRunsCall call) {
  if (WarpIndex() >= warps) return;
  SumRunsWarp<DeviceWarp>(call, WarpIndex());
}

__global__ void DropoutKernel(int64_t warps, DropoutCall call) {
  if (WarpIndex() >= warps) return;
  DropoutWarp<DeviceWarp>(call, WarpIndex());
}

template <typename Call>
__global__ void __launch_bounds__(kThreadsPerGroup, /*groups at once=*/2)
    LayerKernel(int64_t warps, Call call) {
  if (WarpIndex() >= warps) return;
  RunWarp<DeviceWarp>(call, WarpIndex());
}

template <typename Call, int kHeld>
__global__ void __launch_bounds__(kBlockLanes, /*blocks at once=*/1)
    NormKernel(Call call) {
  RunBlock<DeviceBlock, kHeld>(call, blockIdx.x);
}

__global__ void __launch_bounds__(kBlockLanes, /*blocks at once=*/1)
    DeltaRuleKernel(const __grid_constant__ DeltaRuleCall call) {
  RunWorker<DeviceBlock>(call, blockIdx.x);
}

template <typename Kernel, typename... Arguments>
cudaError_t Launch(Kernel kernel, int64_t warps, cudaStream_t stream,
                   Arguments... arguments) {
  if (warps == 0) return cudaSuccess;
  const auto groups =
      static_cast<unsigned>((warps + kWarpsPerGroup - 1) / kWarpsPerGroup);
  kernel<<<groups, kThreadsPerGroup, 0, stream>>>(warps, arguments...);
  return cudaGetLastError();
}

template <typename Call>
cudaError_t LaunchLayer(const Call& call, cudaStream_t stream) {
  if constexpr (kTakesBlocks<Call>) {
    const auto blocks = static_cast<unsigned>(BlocksFor(call));
    if (blocks == 0) return cudaSuccess;
    void (*const kernel)(Call) = WithHeldPacks(
        call.width,
        []<typename Held>(Held) { return &NormKernel<Call, Held::value>; });
    kernel<<<blocks, kBlockLanes, 0, stream>>>(call);
    return cudaGetLastError();
  } else {
    return Launch(LayerKernel<Call>, TasksOf(call), stream, call);
  }
}

cudaError_t LaunchLayer(const DeltaRuleCall& call, cudaStream_t stream) {
  const auto blocks = static_cast<unsigned>(BlocksFor(call));
  DeltaRuleKernel<<<blocks, kBlockLanes, 0, stream>>>(call);
  return cudaGetLastError();
}

}  // namespace

cudaError_t Update(const UpdateCall& call, cudaStream_t stream) {
  return scalar::WithRule(call.step.rule, [&]<typename Rule>(Rule) {
    return Launch(
        call.step.trial ? UpdateKernel<Rule, true> : UpdateKernel<Rule, false>,
        call.blocks, stream, call);
  });
}

cudaError_t BlockSquares(const float* values, int64_t blocks, float* sums,
                         cudaStream_t stream) {
  return Launch(BlockSquaresKernel, blocks, stream, values, sums);
}

cudaError_t SumRuns(const SumRunsCall& call, cudaStream_t stream) {
  return Launch(SumRunsKernel, WarpsFor(call), stream, call);
}

cudaError_t Dropout(const DropoutCall& call, cudaStream_t stream) {
  return Launch(DropoutKernel, call.groups * call.tokens, stream, call);
}

cudaError_t Run(const LayerCall& call, cudaStream_t stream) {
  return std::visit([&](const auto& one) { return LaunchLayer(one, stream); },
                    call);
}

}  // namespace traind::kernels::cuda
