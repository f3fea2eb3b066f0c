#ifndef CLIENT_DOCTOR_REPORT_H_
#define CLIENT_DOCTOR_REPORT_H_

#include <ostream>
#include <vector>

#include "client/doctor/check.h"
#include "client/doctor/host.h"
#include "common/base/status.h"

namespace traind {

// Prints the report of `trainctl doctor`. As text, it prints each outcome at
// once, so the earlier ones are visible even if the machine freezes. As JSON,
// it prints everything at the end.
class DoctorReport {
 public:
  DoctorReport(Host host, bool json, std::ostream& out);

  // Adds an outcome to the report, and returns a copy of it.
  Outcome Add(const Outcome& outcome);
  // Ends the report. Returns an error if any check failed.
  absl::Status Finish();

 private:
  const Host host_;
  const bool json_;
  std::ostream& out_;
  std::vector<Outcome> outcomes_;
};

}  // namespace traind

#endif  // CLIENT_DOCTOR_REPORT_H_
