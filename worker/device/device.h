#ifndef WORKER_DEVICE_DEVICE_H_
#define WORKER_DEVICE_DEVICE_H_

#include <c10/core/Device.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "common/file.h"
#include "common/status.h"
#include "kernels/adamw.h"
#include "kernels/dropout.h"

namespace traind {

// What differs between a CPU and a GPU: traind's own kernels, and paged memory.
// The kernels are those of kernels/reference.h, take this device's memory, run
// in order with LibTorch's operations, and throw as those do.
class Device {
 public:
  virtual ~Device() = default;

  virtual c10::Device place() const = 0;
  // For the log: the hardware, and the instruction set of the kernels.
  virtual std::string Describe() const = 0;

  // `segments` itself is in host memory.
  virtual void AdamW(const kernels::AdamWStep& step,
                     std::span<const kernels::Segment> segments) = 0;
  virtual void BlockSquares(const float* values, int64_t blocks,
                            float* sums) = 0;
  virtual void Dropout(const kernels::DropoutCall& call) = 0;

  // Zeroed memory that the system may move out when memory runs short: on a
  // CPU to a nameless file in `folder`, on a GPU to the host.
  virtual absl::StatusOr<std::shared_ptr<void>> AllocatePaged(
      int64_t bytes, const Path& folder) = 0;
  // Starts bringing paged memory back.
  virtual void Prefetch(void* memory, int64_t bytes) = 0;

  virtual int64_t PeakMemoryBytes() const = 0;
};

// Also sets the number of LibTorch's threads, which the kernels share.
std::unique_ptr<Device> OpenCpu(int threads);

// Fails if the GPU is unusable, or the build has no CUDA.
absl::StatusOr<std::unique_ptr<Device>> OpenGpu(int index);

}  // namespace traind

#endif  // WORKER_DEVICE_DEVICE_H_
