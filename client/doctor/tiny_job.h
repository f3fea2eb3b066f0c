// A job of a few seconds that needs no files but those that it writes.
#ifndef CLIENT_DOCTOR_TINY_JOB_H_
#define CLIENT_DOCTOR_TINY_JOB_H_

#include <string>
#include <vector>

#include "client/doctor/check.h"
#include "common/base/status.h"

namespace traind {

// As the spec's keys of these names.
struct TinyJob {
  std::string device;
  int ranks;
  std::string precision;
  int batch_size;
};

// Runs it as `trainctl run` does. The check passes if the loss falls, and is
// close to that of `reference`, an earlier outcome, if there is one.
Outcome CheckTinyJob(const CheckRunner& runner, const TinyJob& job,
                     const Outcome* reference);

// The largest difference between two runs' losses at the same step. It is an
// error if that exceeds `tolerance`, or is not a number.
absl::StatusOr<double> CompareLosses(const std::vector<double>& losses,
                                     const std::vector<double>& expected,
                                     double tolerance);

}  // namespace traind

#endif  // CLIENT_DOCTOR_TINY_JOB_H_
