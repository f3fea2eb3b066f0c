#ifndef WORKER_DEVICE_GPU_PAGER_H_
#define WORKER_DEVICE_GPU_PAGER_H_

#include <c10/core/Device.h>

#include <cstdint>
#include <memory>

#include "worker/device/pager.h"

namespace traind {

// `sharers` ranks use this GPU. Unified memory is added to `unified_bytes`, as
// LibTorch does not count it.
std::unique_ptr<Pager> MakeGpuPager(c10::DeviceIndex index, int sharers,
                                    int64_t& unified_bytes);

}  // namespace traind

#endif  // WORKER_DEVICE_GPU_PAGER_H_
