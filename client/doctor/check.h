// Runs the checks of `trainctl doctor`. Each runs in a child process, so a
// check that hangs or crashes is reported and the others still run.
#ifndef CLIENT_DOCTOR_CHECK_H_
#define CLIENT_DOCTOR_CHECK_H_

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "common/fs/file.h"

namespace traind {

// Holds the result of one check.
struct Outcome {
  enum class Status { kOk, kFailed, kSkipped };

  static Outcome Skipped(std::string name, std::string why);

  bool ok() const { return status == Status::kOk; }
  bool failed() const { return status == Status::kFailed; }
  void Fail(std::string why);

  std::string name;
  Status status = Status::kOk;
  // Says in one line what the check found, or why it failed or was skipped.
  std::string detail;
  double seconds = 0;
  // Holds the end of what the child printed.
  std::string output;
  // Holds the last line of the child's standard output that is a JSON object.
  nlohmann::json facts = nlohmann::json::object();
};

// Returns the last lines of a log, made printable and few enough for a bug
// report.
std::string TailOf(const std::string& text);

// Runs checks. Several threads may share one runner.
struct CheckRunner {
  // Runs `command`, which starts with the name of one of traind's binaries. The
  // check passes if that exits with 0 in time. The child may set the outcome's
  // detail through a "detail" field in its facts.
  Outcome Run(const std::string& name, std::vector<std::string> command) const;

  // This folder receives everything that the children write.
  Path folder;
  // Each check may take this long.
  absl::Duration timeout;
};

}  // namespace traind

#endif  // CLIENT_DOCTOR_CHECK_H_
