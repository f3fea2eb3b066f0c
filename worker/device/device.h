#ifndef WORKER_DEVICE_DEVICE_H_
#define WORKER_DEVICE_DEVICE_H_

#include <c10/core/Device.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/fs/file.h"
#include "kernels/dropout.h"
#include "kernels/layers.h"
#include "kernels/sums.h"
#include "kernels/update.h"
#include "worker/device/attention.h"
#include "worker/device/device_traits.h"
#include "worker/device/gemm.h"
#include "worker/device/pager.h"

namespace traind {

// Times a device's work without holding it up.
class Timeline {
 public:
  virtual ~Timeline() = default;

  // Marks the moment at which all work that is queued so far is done.
  virtual void Mark() = 0;
  // Waits for the last mark, returns the seconds from each mark to the next,
  // and forgets the marks.
  virtual std::vector<double> TakeIntervals() = 0;
};

// Holds all that differs between a CPU and a GPU. Its kernels take this
// device's memory, run in order with LibTorch's operators, and throw as those
// do. The methods that are not pure default to a GPU's behaviour.
class Device {
 public:
  virtual ~Device() = default;

  virtual c10::Device place() const = 0;
  // Names the hardware and the kernels' instruction set, for the log.
  virtual std::string Describe() const = 0;
  virtual bool SupportsBf16() const = 0;

  virtual const DeviceTraits& traits() const { return kGpuTraits; }

  // Comes before any product of bf16 factors with an fp32 result. It waits for
  // the device.
  void PrepareGemm();
  // Computes c = a b. All three may be views, and c has a last stride of 1.
  // With an fp32 c, nothing is rounded to the factors' type.
  void Gemm(const at::Tensor& a, const at::Tensor& b, const at::Tensor& c,
            const GemmOptions& options = {});
  void Gemm(const at::Tensor& a, const FourBitMatrix& b, const at::Tensor& c,
            const GemmOptions& options = {}) {
    RunFourBitGemm(a, b, c, options);
  }
  // Returns a copy of `b` that speeds up its products with a left factor of
  // `a_type`, or an undefined tensor if the device has no use for one.
  virtual at::Tensor PackWeight(at::ScalarType /*a_type*/,
                                const at::Tensor& /*b*/) {
    return {};
  }

  virtual void Attend(const Attention& attention);
  virtual void AttendBackward(const Attention& attention,
                              const AttentionGradients& gradients);

  // Applies dropout in place to a contiguous [..., tokens, width] tensor whose
  // tokens start at `first_token` of the batch. Its backward pass is the same.
  void ApplyDropout(kernels::DropoutCall call, const at::Tensor& values,
                    int64_t first_token = 0);

  // These compute what the functions of kernels/reference.h do.
  virtual void Update(const kernels::UpdateCall& call) = 0;
  virtual void BlockSquares(const float* values, int64_t blocks,
                            float* sums) = 0;
  virtual void SumRuns(const kernels::SumRunsCall& call) = 0;
  virtual void Dropout(const kernels::DropoutCall& call) = 0;
  virtual void Run(const kernels::LayerCall& call) = 0;

  virtual std::unique_ptr<Timeline> OpenTimeline() = 0;

  // Copies between the device's memory and the host's, either way, and returns
  // when that is done.
  virtual void Copy(const void* from, int64_t bytes, void* to) = 0;

  // A CPU pages to `folder`. The result must not outlive the device.
  virtual std::unique_ptr<Pager> OpenPager(const Path& folder) = 0;

  // Gives back what LibTorch keeps of freed tensors.
  virtual void ReleaseCachedMemory() = 0;
  virtual int64_t PeakMemoryBytes() const = 0;

 private:
  virtual void RunGemm(const at::Tensor& a, const at::Tensor& b,
                       const at::Tensor& c, const GemmOptions& options);
  virtual void RunFourBitGemm(const at::Tensor& a, const FourBitMatrix& b,
                              const at::Tensor& c, const GemmOptions& options);

  TorchGemm torch_gemm_;
};

// It also sets the number of LibTorch's threads, which the kernels share.
std::unique_ptr<Device> OpenCpu(int threads);
// Returns a CPU with a GPU's traits, products and attention, for tests.
std::unique_ptr<Device> OpenCpuLikeGpu(int threads);

// Fails if the GPU is unusable, or the build has no CUDA. `sharers` is how many
// of the job's ranks use it.
absl::StatusOr<std::unique_ptr<Device>> OpenGpu(int index, int sharers = 1);

}  // namespace traind

#endif  // WORKER_DEVICE_DEVICE_H_
