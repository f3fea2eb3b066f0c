#include <ATen/Context.h>

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>

#include "kernels/cuda/kernels.h"
#include "worker/device/device.h"
#include "worker/device/gpu_pager.h"

namespace traind {
namespace {

class GpuTimeline : public Timeline {
 public:
  ~GpuTimeline() override {
    for (cudaEvent_t event : events_) cudaEventDestroy(event);
  }

  void Mark() override {
    if (marks_ == events_.size()) {
      cudaEvent_t event = nullptr;
      C10_CUDA_CHECK(cudaEventCreate(&event));
      events_.push_back(event);
    }
    C10_CUDA_CHECK(
        cudaEventRecord(events_[marks_++], c10::cuda::getCurrentCUDAStream()));
  }

  std::vector<double> TakeIntervals() override {
    if (marks_ > 0) C10_CUDA_CHECK(cudaEventSynchronize(events_[marks_ - 1]));
    std::vector<double> intervals;
    for (size_t i = 1; i < marks_; ++i) {
      float milliseconds = 0;
      C10_CUDA_CHECK(
          cudaEventElapsedTime(&milliseconds, events_[i - 1], events_[i]));
      intervals.push_back(milliseconds / 1e3);
    }
    marks_ = 0;
    return intervals;
  }

 private:
  std::vector<cudaEvent_t> events_;
  size_t marks_ = 0;
};

// Only the thread that opened it may use it: the current device is per thread.
class Gpu : public Device {
 public:
  Gpu(c10::DeviceIndex index, int sharers) : index_(index), sharers_(sharers) {
    at::globalContext().lazyInitDevice(at::kCUDA);
    c10::cuda::set_device(index);
    C10_CUDA_CHECK(cudaGetDeviceProperties(&properties_, index));
  }

  c10::Device place() const override { return {c10::kCUDA, index_}; }

  std::string Describe() const override {
    return absl::StrCat(properties_.name, ", CUDA sm_", properties_.major,
                        properties_.minor, " kernels");
  }

  bool SupportsBf16() const override { return properties_.major >= 8; }

  void Update(const kernels::UpdateCall& call) override {
    C10_CUDA_CHECK(kernels::cuda::Update(call, Stream()));
  }

  void BlockSquares(const float* values, int64_t blocks, float* sums) override {
    C10_CUDA_CHECK(kernels::cuda::BlockSquares(values, blocks, sums, Stream()));
  }

  void SumRuns(const kernels::SumRunsCall& call) override {
    C10_CUDA_CHECK(kernels::cuda::SumRuns(call, Stream()));
  }

  void Dropout(const kernels::DropoutCall& call) override {
    C10_CUDA_CHECK(kernels::cuda::Dropout(call, Stream()));
  }

  void Run(const kernels::LayerCall& call) override {
    C10_CUDA_CHECK(kernels::cuda::Run(call, Stream()));
  }

  std::unique_ptr<Timeline> OpenTimeline() override {
    return std::make_unique<GpuTimeline>();
  }

  void Copy(const void* from, int64_t bytes, void* to) override {
    C10_CUDA_CHECK(
        cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, Stream()));
    C10_CUDA_CHECK(cudaStreamSynchronize(Stream()));
  }

  std::unique_ptr<Pager> OpenPager(const Path& /*folder*/) override {
    return MakeGpuPager(
        {.index = index_,
         .sharers = sharers_,
         .kernel_stream = [this] { return Stream(); },
         .release_cached_memory = [this] { ReleaseCachedMemory(); }},
        paged_bytes_);
  }

  void ReleaseCachedMemory() override {
    c10::cuda::CUDACachingAllocator::emptyCache();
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
  int sharers_;
  cudaDeviceProp properties_{};
  int64_t paged_bytes_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> OpenGpu(int index, int sharers) {
  try {
    return std::make_unique<Gpu>(index, sharers);
  } catch (const c10::Error& error) {
    return Failure("GPU ", index,
                   " is unusable: ", error.what_without_backtrace());
  }
}

}  // namespace traind
