#ifndef WORKER_DOCTOR_COLLECTIVES_H_
#define WORKER_DOCTOR_COLLECTIVES_H_

#include <string>

#include "common/base/status.h"
#include "worker/doctor/checks.h"

namespace traind {

// Runs the collectives of a training step between processes on loopback, and
// checks their results. Like a job, it uses NCCL if each rank has its own GPU,
// and Gloo otherwise. The process must exit afterwards.
absl::StatusOr<std::string> CheckCollectives(const CheckArguments& arguments);

}  // namespace traind

#endif  // WORKER_DOCTOR_COLLECTIVES_H_
