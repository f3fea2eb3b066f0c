#ifndef WORKER_DEVICE_DEVICE_H_
#define WORKER_DEVICE_DEVICE_H_

#include <c10/core/Device.h>

#include <cstdint>
#include <memory>

#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/fs/file.h"
#include "kernels/cpu/kernels.h"
#include "kernels/dropout.h"
#include "kernels/layers.h"
#include "kernels/sums.h"
#include "kernels/update.h"
#include "worker/device/pager.h"

namespace traind {

// Times a device's work without holding it up.
class Timeline {
 public:
  virtual ~Timeline() = default;

  // The moment at which all work that is queued so far is done.
  virtual void Mark() = 0;
  // Waits for the last mark, and gives the seconds from each mark to the next.
  // Then it has none.
  virtual std::vector<double> TakeIntervals() = 0;
};

// What differs between a CPU and a GPU: traind's own kernels, and paged memory.
// The kernels are those of kernels/reference.h, take this device's memory, run
// in order with LibTorch's operations, and throw as those do.
class Device {
 public:
  virtual ~Device() = default;

  virtual c10::Device place() const = 0;
  // For the log: the hardware, and the instruction set of the kernels.
  virtual std::string Describe() const = 0;
  virtual bool SupportsBf16() const = 0;

  virtual void Update(const kernels::UpdateCall& call) = 0;
  virtual void BlockSquares(const float* values, int64_t blocks,
                            float* sums) = 0;
  virtual void SumRuns(const kernels::SumRunsCall& call) = 0;
  virtual void Dropout(const kernels::DropoutCall& call) = 0;
  virtual void Run(const kernels::LayerCall& call) = 0;
  // For the products and the attention of kernels/cpu. If it is null, the model
  // takes LibTorch's.
  virtual const kernels::cpu::Threads* host_threads() const = 0;

  virtual std::unique_ptr<Timeline> OpenTimeline() = 0;

  // Between the device's memory and the host's, either way. It returns when
  // done.
  virtual void Copy(const void* from, int64_t bytes, void* to) = 0;

  // A CPU pages to `folder`. The result must not outlive the device.
  virtual std::unique_ptr<Pager> OpenPager(const Path& folder) = 0;

  // Gives back what LibTorch keeps of freed tensors.
  virtual void ReleaseCachedMemory() = 0;
  virtual int64_t PeakMemoryBytes() const = 0;
};

// Also sets the number of LibTorch's threads, which the kernels share.
std::unique_ptr<Device> OpenCpu(int threads);
// One without host_threads, on which tests run the model's code for GPUs.
std::unique_ptr<Device> OpenCpuLikeGpu(int threads);

// Fails if the GPU is unusable, or the build has no CUDA. `sharers` is how many
// of the job's ranks use it.
absl::StatusOr<std::unique_ptr<Device>> OpenGpu(int index, int sharers = 1);

}  // namespace traind

#endif  // WORKER_DEVICE_DEVICE_H_
