#include "kernels/cuda/kernels.h"
#include "kernels/cuda/warp_kernels.h"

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
};

__device__ int64_t WarpIndex() {
  return int64_t{blockIdx.x} * kWarpsPerGroup + threadIdx.x / kWarpLanes;
}

__global__ void AdamWKernel(int64_t warps, AdamWStep step,
                            const Segment* segments, int count) {
  if (WarpIndex() >= warps) return;
  AdamWWarp<DeviceWarp>(step, segments, count, WarpIndex());
}

__global__ void BlockSquaresKernel(int64_t warps, const float* values,
                                   float* sums) {
  if (WarpIndex() >= warps) return;
  BlockSquaresWarp<DeviceWarp>(values, WarpIndex(), sums);
}

__global__ void DropoutKernel(int64_t warps, DropoutCall call) {
  if (WarpIndex() >= warps) return;
  DropoutWarp<DeviceWarp>(call, WarpIndex());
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

cudaError_t AdamW(const AdamWStep& step, const Segment* segments, int count,
                  int64_t blocks, cudaStream_t stream) {
  return Launch(AdamWKernel, blocks, stream, step, segments, count);
}

cudaError_t BlockSquares(const float* values, int64_t blocks, float* sums,
                         cudaStream_t stream) {
  return Launch(BlockSquaresKernel, blocks, stream, values, sums);
}

cudaError_t Dropout(const DropoutCall& call, cudaStream_t stream) {
  return Launch(DropoutKernel, call.groups * call.tokens, stream, call);
}

}  // namespace traind::kernels::cuda
