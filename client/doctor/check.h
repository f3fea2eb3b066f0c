// The checks of `trainctl doctor` run in child processes, so that one which
// hangs or crashes is reported, and the rest still run.
#ifndef CLIENT_DOCTOR_CHECK_H_
#define CLIENT_DOCTOR_CHECK_H_

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "common/fs/file.h"

namespace traind {

struct Outcome {
  enum class Status { kOk, kFailed, kSkipped };

  static Outcome Skipped(std::string name, std::string why);

  bool ok() const { return status == Status::kOk; }
  bool failed() const { return status == Status::kFailed; }
  void Fail(std::string why);

  std::string name;
  Status status = Status::kOk;
  // One line: what was found, or why not.
  std::string detail;
  double seconds = 0;
  // The end of what the child printed.
  std::string output;
  // The last line of its standard output that is a JSON object.
  nlohmann::json facts = nlohmann::json::object();
};

// The last lines of a log, printable, and few enough for a bug report.
std::string TailOf(const std::string& text);

// Threads may share it.
struct CheckRunner {
  // `command` starts with the name of one of traind's binaries. The check
  // passes if that exits with 0 in time, and its facts may give a "detail".
  Outcome Run(const std::string& name, std::vector<std::string> command) const;

  // Takes all that the children write.
  Path folder;
  // For each check.
  absl::Duration timeout;
};

}  // namespace traind

#endif  // CLIENT_DOCTOR_CHECK_H_
