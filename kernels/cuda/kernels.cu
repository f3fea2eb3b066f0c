#include "kernels/cuda/kernels.h"
#include "kernels/cuda/warp_kernels.h"
#include "kernels/cuda/warp_layers.h"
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
__global__ void __launch_bounds__(kThreadsPerGroup)
    LayerKernel(int64_t warps, Call call) {
  if (WarpIndex() >= warps) return;
  RunWarp<DeviceWarp>(call, WarpIndex());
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
  return std::visit(
      [&]<typename Call>(const Call& one) {
        return Launch(LayerKernel<Call>, WarpsFor(one), stream, one);
      },
      call);
}

}  // namespace traind::kernels::cuda
