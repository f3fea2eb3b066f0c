#ifndef WORKER_DOCTOR_KERNELS_H_
#define WORKER_DOCTOR_KERNELS_H_

#include <string>

#include "common/base/status.h"
#include "worker/device/device.h"

namespace traind {

// Runs the cases of kernels/conformance.h on the device, in its own memory. It
// names the kernels that passed, or in the error each that did not.
absl::StatusOr<std::string> CheckKernels(Device& device);

}  // namespace traind

#endif  // WORKER_DOCTOR_KERNELS_H_
