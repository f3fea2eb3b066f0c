#ifndef COMMON_SPEC_VALIDATE_H_
#define COMMON_SPEC_VALIDATE_H_

#include "common/base/status.h"
#include "traind/v1/spec.pb.h"

namespace traind {

// Checks a spec whose defaults are filled in, and returns the first error.
absl::Status ValidateSpec(const v1::JobSpec& spec);

}  // namespace traind

#endif  // COMMON_SPEC_VALIDATE_H_
