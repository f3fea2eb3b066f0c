#include "worker/device/gpu_pager.h"

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "common/text.h"

namespace traind {
namespace {

// Left free for what the driver and the libraries allocate meanwhile.
constexpr int64_t kMarginBytes = 512 << 20;

int64_t FreeBytes() {
  size_t free = 0;
  size_t total = 0;
  C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
  return free;
}

class GpuPager : public Pager {
 public:
  GpuPager(c10::DeviceIndex index, int sharers, int64_t& unified_bytes)
      : index_(index), sharers_(sharers), unified_bytes_(unified_bytes) {
    C10_CUDA_CHECK(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming));
    for (cudaStream_t& lane : lanes_) {
      C10_CUDA_CHECK(cudaStreamCreateWithFlags(&lane, cudaStreamNonBlocking));
    }
  }

  ~GpuPager() override {
    C10_CUDA_CHECK_WARN(cudaDeviceSynchronize());
    for (cudaStream_t lane : lanes_) {
      C10_CUDA_CHECK_WARN(cudaStreamDestroy(lane));
    }
    C10_CUDA_CHECK_WARN(cudaEventDestroy(event_));
    C10_CUDA_CHECK_WARN(cudaFree(unified_));
    C10_CUDA_CHECK_WARN(cudaFreeHost(pinned_));
  }

  int64_t chunk_bytes() const override { return 128 << 20; }

  // Asking for more unified memory than is free can hang the card. Without
  // concurrent access, as under WSL, the driver would not evict it.
  int64_t EvictableRoom() const override {
    int evicts = 0;
    C10_CUDA_CHECK(cudaDeviceGetAttribute(
        &evicts, cudaDevAttrConcurrentManagedAccess, index_));
    const int64_t spare = FreeBytes() - kMarginBytes;
    return evicts == 0 ? 0 : std::max<int64_t>(spare, 0) / sharers_;
  }

  absl::StatusOr<char*> AllocateEvictable(int64_t bytes) override {
    C10_CUDA_CHECK(cudaMallocManaged(&unified_, bytes));
    C10_CUDA_CHECK(cudaMemsetAsync(unified_, 0, bytes, Kernels()));
    unified_bytes_ += bytes;
    return static_cast<char*>(unified_);
  }

  // Not LibTorch's pinned memory, which is rounded up to a power of two.
  absl::Status AllocateOutside(int64_t bytes) override {
    if (const cudaError_t error = cudaMallocHost(&pinned_, bytes);
        error != cudaSuccess) {
      return Failure("cannot pin ", FormatBytes(bytes),
                     " of host memory for the optimizer state: ",
                     cudaGetErrorString(error));
    }
    std::memset(pinned_, 0, bytes);
    return absl::OkStatus();
  }

  void Prefetch(int lane, char* evictable, int64_t bytes) override {
    // After a peak of activations, LibTorch keeps the memory that evicted state
    // needs in order to come back.
    if (evictable == unified_ && FreeBytes() < kMarginBytes / 2) {
      c10::cuda::CUDACachingAllocator::emptyCache();
    }
    const cudaMemLocation here{.type = cudaMemLocationTypeDevice, .id = index_};
    Order(Kernels(), lanes_[lane]);
    C10_CUDA_CHECK(
        cudaMemPrefetchAsync(evictable, bytes, here, 0, lanes_[lane]));
  }

  void Load(int lane, int64_t offset, int64_t bytes, char* buffer) override {
    Order(Kernels(), lanes_[lane]);
    C10_CUDA_CHECK(cudaMemcpyAsync(buffer, Outside(offset), bytes,
                                   cudaMemcpyHostToDevice, lanes_[lane]));
  }

  void Store(int lane, int64_t offset, int64_t bytes,
             const char* buffer) override {
    Order(Kernels(), lanes_[lane]);
    C10_CUDA_CHECK(cudaMemcpyAsync(Outside(offset), buffer, bytes,
                                   cudaMemcpyDeviceToHost, lanes_[lane]));
  }

  absl::Status Await(int lane) override {
    Order(lanes_[lane], Kernels());
    return absl::OkStatus();
  }

 private:
  cudaStream_t Kernels() const {
    return c10::cuda::getCurrentCUDAStream(index_);
  }

  char* Outside(int64_t offset) const {
    return static_cast<char*>(pinned_) + offset;
  }

  // A wait captures the event as it is, so one event serves for all.
  void Order(cudaStream_t first, cudaStream_t second) const {
    C10_CUDA_CHECK(cudaEventRecord(event_, first));
    C10_CUDA_CHECK(cudaStreamWaitEvent(second, event_, 0));
  }

  const c10::DeviceIndex index_;
  const int sharers_;
  int64_t& unified_bytes_;
  cudaEvent_t event_ = nullptr;
  std::array<cudaStream_t, kLanes> lanes_{};
  void* unified_ = nullptr;
  void* pinned_ = nullptr;
};

}  // namespace

std::unique_ptr<Pager> MakeGpuPager(c10::DeviceIndex index, int sharers,
                                    int64_t& unified_bytes) {
  return std::make_unique<GpuPager>(index, sharers, unified_bytes);
}

}  // namespace traind
