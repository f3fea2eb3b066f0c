#ifndef WORKER_DOCTOR_KERNELS_H_
#define WORKER_DOCTOR_KERNELS_H_

#include <string>

#include "common/base/status.h"
#include "worker/device/device.h"

namespace traind {

// Runs the checks of kernels/conformance.h on the device, in device memory.
// Returns the names of the kernels that passed, or an error that names each one
// that failed.
absl::StatusOr<std::string> CheckKernels(Device& device);

}  // namespace traind

#endif  // WORKER_DOCTOR_KERNELS_H_
