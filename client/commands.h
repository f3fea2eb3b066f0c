// trainctl's commands that talk to a coordinator. Results go to standard output
// and progress to standard error. A job that did not succeed is an error.
#ifndef CLIENT_COMMANDS_H_
#define CLIENT_COMMANDS_H_

#include <optional>
#include <string>
#include <vector>
#include "client/client.h"
#include "common/base/status.h"

namespace traind {

struct Invocation {
  // A client.yaml; empty if none is configured.
  std::string config;
  std::string retry_for;
  bool json = false;
  bool csv = false;

  std::string spec;
  std::vector<std::string> overrides;
  std::string request_id;
  bool validate_only = false;
  std::string output_dir;

  std::string job;
  int ranks = 0;
  int points = 0;
  bool plot = false;
  std::string field = "loss";
  std::optional<int> attempt, rank;
  bool follow = false;
  bool with_checkpoints = false;

  std::string user;
  std::string user_file;
};

// These three are in submission.cc. The first gives overrides that turn each
// job:ID of the spec into its folder.
absl::StatusOr<std::vector<std::string>> LocateJobs(
    const Invocation& invocation);
absl::Status RunCommand(const Invocation& invocation);
absl::Status SubmitCommand(const Invocation& invocation, const Client& client);

// Of a job, or of an output folder, which needs no coordinator.
absl::Status MetricsCommand(const Invocation& invocation);

absl::Status ListCommand(const Invocation& invocation, const Client& client);
absl::Status GetCommand(const Invocation& invocation, const Client& client);
absl::Status WatchCommand(const Invocation& invocation, const Client& client);
absl::Status WaitCommand(const Invocation& invocation, const Client& client);
absl::Status LogsCommand(const Invocation& invocation, const Client& client);

absl::Status PauseCommand(const Invocation& invocation, const Client& client);
absl::Status ResumeCommand(const Invocation& invocation, const Client& client);
absl::Status CancelCommand(const Invocation& invocation, const Client& client);
absl::Status DeleteCommand(const Invocation& invocation, const Client& client);
absl::Status DownloadCommand(const Invocation& invocation,
                             const Client& client);
absl::Status AddUserCommand(const Invocation& invocation, const Client& client);
absl::Status ListUsersCommand(const Invocation& invocation,
                              const Client& client);
absl::Status RemoveUserCommand(const Invocation& invocation,
                               const Client& client);

// To the configured coordinator.
absl::StatusOr<std::unique_ptr<Client>> Connect(const Invocation& invocation);

absl::StatusOr<v1::Job> ShowProgress(const Client& client,
                                     const std::string& id, bool until_paused);
// For a job at rest.
absl::Status PrintResult(const v1::Job& job, bool json);

}  // namespace traind

#endif  // CLIENT_COMMANDS_H_
