// Declares the commands of trainctl that talk to a coordinator. They print
// results to standard output and progress to standard error. A job that did not
// succeed counts as an error.
#ifndef CLIENT_COMMANDS_H_
#define CLIENT_COMMANDS_H_

#include <optional>
#include <string>
#include <vector>
#include "client/client.h"
#include "common/base/status.h"

namespace traind {

// Holds the arguments of all commands. `trainctl COMMAND --help` describes
// them.
struct Invocation {
  // Holds the path of a client.yaml. It is empty if none is configured.
  std::string config;
  std::string retry_for;
  bool json = false;
  bool csv = false;

  std::string spec;
  std::vector<std::string> overrides;
  std::string request_id;
  bool validate_only = false;
  bool start_over = false;
  // Has the same meaning as in SubmitJobRequest.
  bool allow_changes = false;
  std::string output_dir;

  std::vector<std::string> grid;
  bool stop_worse_half = false;
  double stop_at = 0.25;
  int slots = 0;
  bool retry_failed = false;
  bool no_data_check = false;

  std::vector<std::string> jobs;
  std::string name;
  std::string tag;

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

// Returns the overrides that replace each job:ID in the spec with that job's
// output folder. This function and the next three are in submission.cc.
absl::StatusOr<std::vector<std::string>> LocateJobs(
    const Invocation& invocation);
// Returns runs/NAME-SUFFIX, with only plain characters in NAME.
std::string DefaultOutputDir(std::string name, std::string_view suffix);
absl::Status RunCommand(const Invocation& invocation);
absl::Status SubmitCommand(const Invocation& invocation, const Client& client);

// Finds or downloads the files of each job:ID among `models`, and names their
// folder in this process's environment, for the worker that it will become.
// Those that are also in `with_a_choice` need their whole output folder.
absl::Status ProvideJobModels(const Invocation& invocation,
                              const std::vector<std::string>& models,
                              const std::vector<std::string>& with_a_choice);

// These three also take an output folder, which needs no coordinator.
absl::Status GetCommand(const Invocation& invocation);
absl::Status LogsCommand(const Invocation& invocation);
absl::Status MetricsCommand(const Invocation& invocation);
// These two also work without a coordinator.
absl::Status SweepCommand(const Invocation& invocation);
absl::Status CompareCommand(const Invocation& invocation);

absl::Status ListCommand(const Invocation& invocation, const Client& client);
absl::Status WatchCommand(const Invocation& invocation, const Client& client);
absl::Status WaitCommand(const Invocation& invocation, const Client& client);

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

// Returns a client of the configured coordinator.
absl::StatusOr<std::unique_ptr<Client>> Connect(const Invocation& invocation);

// Shows the job's events until its state is final or, with `until_paused`,
// until it is paused. Returns the job as it is then.
absl::StatusOr<v1::Job> ShowProgress(const Client& client,
                                     const std::string& id, bool until_paused);
// Prints the result of a job that is final or paused.
absl::Status PrintResult(const v1::Job& job, bool json);
// Returns the status with which a command that has waited for the job ends.
absl::Status ResultOf(const v1::Job& job);
// Prints the result of a command that has only one value to give.
absl::Status PrintDone(const Invocation& invocation, const std::string& key,
                       const std::string& value, std::string_view verb);

}  // namespace traind

#endif  // CLIENT_COMMANDS_H_
