#include <ATen/Context.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>

#include "common/text.h"
#include "kernels/cuda/kernels.h"
#include "worker/device/device.h"

namespace traind {
namespace {

// Only the thread that opened it may use it: the current device is per thread.
class Gpu : public Device {
 public:
  explicit Gpu(c10::DeviceIndex index) : index_(index) {
    at::globalContext().lazyInitDevice(at::kCUDA);
    c10::cuda::set_device(index);
    C10_CUDA_CHECK(cudaGetDeviceProperties(&properties_, index));
  }

  c10::Device place() const override { return {c10::kCUDA, index_}; }

  std::string Describe() const override {
    return absl::StrCat(properties_.name, ", CUDA sm_", properties_.major,
                        properties_.minor, " kernels");
  }

  void AdamW(const kernels::AdamWStep& step,
             std::span<const kernels::Segment> segments) override {
    if (segments.empty()) return;
    // The allocator reuses this block only in the stream's order.
    const at::Tensor table =
        at::from_blob(const_cast<kernels::Segment*>(segments.data()),
                      {static_cast<int64_t>(segments.size_bytes())}, at::kByte)
            .to(place());
    C10_CUDA_CHECK(kernels::cuda::AdamW(
        step, static_cast<const kernels::Segment*>(table.const_data_ptr()),
        segments.size(), segments.back().blocks_before + segments.back().blocks,
        Stream()));
  }

  void BlockSquares(const float* values, int64_t blocks, float* sums) override {
    C10_CUDA_CHECK(kernels::cuda::BlockSquares(values, blocks, sums, Stream()));
  }

  void Dropout(const kernels::DropoutCall& call) override {
    C10_CUDA_CHECK(kernels::cuda::Dropout(call, Stream()));
  }

  absl::StatusOr<std::shared_ptr<void>> AllocatePaged(
      int64_t bytes, const Path& /*folder*/) override {
    size_t free = 0;
    size_t total = 0;
    C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
    // Asking for more unified memory than is free can hang the card.
    if (static_cast<size_t>(bytes) > free) {
      return Failure("the paged optimizer state needs ", FormatBytes(bytes),
                     ", and the GPU has ", FormatBytes(free), " free");
    }
    void* start = nullptr;
    C10_CUDA_CHECK(cudaMallocManaged(&start, bytes));
    std::shared_ptr<void> memory(start, cudaFree);
    C10_CUDA_CHECK(cudaMemsetAsync(start, 0, bytes, Stream()));
    paged_bytes_ += bytes;
    return memory;
  }

  void Prefetch(void* memory, int64_t bytes) override {
    if (properties_.concurrentManagedAccess == 0) return;
    const cudaMemLocation here{.type = cudaMemLocationTypeDevice, .id = index_};
    C10_CUDA_CHECK(cudaMemPrefetchAsync(memory, bytes, here, 0, Stream()));
  }

  int64_t PeakMemoryBytes() const override {
    return paged_bytes_ +
           c10::cuda::CUDACachingAllocator::getDeviceStats(index_)
               .allocated_bytes[0]
               .peak;
  }

 private:
  cudaStream_t Stream() const {
    return c10::cuda::getCurrentCUDAStream(index_);
  }

  c10::DeviceIndex index_;
  cudaDeviceProp properties_{};
  int64_t paged_bytes_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> OpenGpu(int index) {
  try {
    return std::make_unique<Gpu>(index);
  } catch (const c10::Error& error) {
    return Failure("GPU ", index,
                   " is unusable: ", error.what_without_backtrace());
  }
}

}  // namespace traind
