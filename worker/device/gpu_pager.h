#ifndef WORKER_DEVICE_GPU_PAGER_H_
#define WORKER_DEVICE_GPU_PAGER_H_

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <memory>

#include "worker/device/pager.h"

namespace traind {

// What the pager needs of LibTorch's CUDA half comes as functions, so that it
// depends on the CUDA runtime alone, for which tests have a stub.
struct GpuPagerOptions {
  // Is the index of the current device.
  int index = 0;
  // Is the number of ranks that may use the device at once.
  int sharers = 1;
  // Gives the stream on which kernels are issued.
  std::function<cudaStream_t()> kernel_stream;
  // Does the same as Device::ReleaseCachedMemory.
  std::function<void()> release_cached_memory;
  int64_t chunk_bytes = 128 << 20;
};

// Unified memory is added to `unified_bytes`, as LibTorch does not count it. A
// failed allocation is a status; other errors of the runtime are thrown as
// c10::Error.
std::unique_ptr<Pager> MakeGpuPager(GpuPagerOptions options,
                                    int64_t& unified_bytes);

}  // namespace traind

#endif  // WORKER_DEVICE_GPU_PAGER_H_
