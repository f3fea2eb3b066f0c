#ifndef CLIENT_DOCTOR_DOCTOR_H_
#define CLIENT_DOCTOR_DOCTOR_H_

#include <string>

#include "common/base/status.h"

namespace traind {

// Carries out `trainctl doctor`, and fails if any check fails. `timeout` limits
// each check, and is a time such as 60s. Call it before any thread has started.
absl::Status DoctorCommand(const std::string& timeout, bool json);

}  // namespace traind

#endif  // CLIENT_DOCTOR_DOCTOR_H_
