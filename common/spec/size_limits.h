// Limits the size of a step and the length of a job. These checks are no part
// of ValidateSpec, because a release had none of them, and its jobs must
// resume.
#ifndef COMMON_SPEC_SIZE_LIMITS_H_
#define COMMON_SPEC_SIZE_LIMITS_H_

#include "common/base/status.h"
#include "traind/v1/spec.pb.h"

namespace traind {

// Checks what needs no data. `saved` is the spec in the job's checkpoint, and
// is empty if there is none. A value that the job has had so far always passes.
absl::Status CheckSizeLimits(const v1::JobSpec& spec, const v1::JobSpec& saved);

// Checks a new job's steps against its data, of which `examples_in_a_row` would
// fill a row on average. The spec must have its batch size and packing ratio.
absl::Status CheckStepSize(const v1::JobSpec& spec, double examples_in_a_row);

}  // namespace traind

#endif  // COMMON_SPEC_SIZE_LIMITS_H_
