// trainctl's commands that talk to a coordinator. Results go to standard output
// and progress to standard error. A job that did not succeed is an error.
#ifndef CLIENT_COMMANDS_H_
#define CLIENT_COMMANDS_H_

#include <string>
#include <vector>

#include "common/status.h"

namespace traind {

struct Invocation {
  // A client.yaml; empty if none is configured.
  std::string config;
  bool json = false;
  // For `run` and `submit`.
  std::string spec;
  std::vector<std::string> overrides;
  std::string output_dir;
  // For the commands on one job.
  std::string job;
};

absl::Status RunCommand(const Invocation& invocation);
absl::Status SubmitCommand(const Invocation& invocation);
absl::Status ListCommand(const Invocation& invocation);
absl::Status GetCommand(const Invocation& invocation);
absl::Status WatchCommand(const Invocation& invocation);
absl::Status WaitCommand(const Invocation& invocation);
absl::Status CancelCommand(const Invocation& invocation);

}  // namespace traind

#endif  // CLIENT_COMMANDS_H_
