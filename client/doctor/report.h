#ifndef CLIENT_DOCTOR_REPORT_H_
#define CLIENT_DOCTOR_REPORT_H_

#include <ostream>
#include <vector>

#include "client/doctor/check.h"
#include "client/doctor/host.h"
#include "common/base/status.h"

namespace traind {

// What `trainctl doctor` prints. For people it prints each finding at once, so
// that a machine which freezes leaves those before; as JSON, all at the end.
class DoctorReport {
 public:
  DoctorReport(Host host, bool json, std::ostream& out);

  // Returns a copy.
  Outcome Add(const Outcome& outcome);
  // An error if any check failed.
  absl::Status Finish();

 private:
  const Host host_;
  const bool json_;
  std::ostream& out_;
  std::vector<Outcome> outcomes_;
};

}  // namespace traind

#endif  // CLIENT_DOCTOR_REPORT_H_
