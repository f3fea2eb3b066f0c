#ifndef WORKER_DEVICE_GEMM_RATE_H_
#define WORKER_DEVICE_GEMM_RATE_H_

#include "worker/device/device.h"

namespace traind {

// Returns the best FLOP/s of a few large products. It takes some 50 ms.
double MeasureGemmRate(Device& device, at::ScalarType type);

}  // namespace traind

#endif  // WORKER_DEVICE_GEMM_RATE_H_
