// Runs a training job of a few seconds as a check. The job needs only files
// that the check writes itself.
#ifndef CLIENT_DOCTOR_TINY_JOB_H_
#define CLIENT_DOCTOR_TINY_JOB_H_

#include <string>
#include <vector>

#include "client/doctor/check.h"
#include "common/base/status.h"

namespace traind {

// Each field sets the spec key of the same name.
struct TinyJob {
  std::string device;
  int ranks;
  std::string precision;
  int batch_size;
};

// Runs the job as `trainctl run` does. The check passes if the loss falls. If
// `reference` points to an earlier outcome, the losses must also be close to
// that one's.
Outcome CheckTinyJob(const CheckRunner& runner, const TinyJob& job,
                     const Outcome* reference);

// Returns the largest difference between the losses of two runs at the same
// step. It is an error if that exceeds `tolerance` or is not a number.
absl::StatusOr<double> CompareLosses(const std::vector<double>& losses,
                                     const std::vector<double>& expected,
                                     double tolerance);

}  // namespace traind

#endif  // CLIENT_DOCTOR_TINY_JOB_H_
