#ifndef CLIENT_DOCTOR_DOCTOR_H_
#define CLIENT_DOCTOR_DOCTOR_H_

#include <string>

#include "common/base/status.h"

namespace traind {

// `trainctl doctor`. It fails if a check does. `timeout` is a time such as 60s,
// for each check. No thread may have been started.
absl::Status DoctorCommand(const std::string& timeout, bool json);

}  // namespace traind

#endif  // CLIENT_DOCTOR_DOCTOR_H_
