#ifndef SERVER_LAUNCH_SLURM_COMMANDS_H_
#define SERVER_LAUNCH_SLURM_COMMANDS_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/synchronization/notification.h"
#include "absl/time/time.h"
#include "common/base/status.h"
#include "traind/v1/slurm.pb.h"

namespace traind {

// Is one line of squeue's.
struct SlurmJob {
  // Returns true if the job has no processes left, and will get none.
  bool HasEnded() const;

  std::string id;
  // Holds a word such as PENDING. COMPLETING hides how the job has ended.
  std::string state;
  absl::Duration time_left = absl::InfiniteDuration();
  // A job that ends within its grace time shows its preemption only here.
  bool preempted = false;
  std::string reason;
  std::string nodes;
  std::string name;
};

// Returns the jobs in squeue's output whose names end in `suffix`. A line of
// such a job that cannot be read is an error, as the job would seem gone.
absl::StatusOr<std::vector<SlurmJob>> ParseSlurmJobs(std::string_view output,
                                                     std::string_view suffix);

// Returns true for a variable of the coordinator's that may hold a secret which
// the ranks need. They get it from their request, and Slurm never sees it.
bool GoesInTheRequest(std::string_view name);

// Runs Slurm's commands, without a shell. Each call waits for `command_timeout`
// at most, and gives up as soon as `stop` is notified. An error is UNAVAILABLE
// if a later call might succeed, and the call may then have had its effect.
class SlurmCommands {
 public:
  SlurmCommands(const v1::SlurmSettings& settings,
                const absl::Notification& stop)
      : settings_(settings), stop_(stop) {}

  // Fails unless the commands are installed.
  static absl::Status Find(const v1::SlurmSettings& settings);

  // Returns the new job's id.
  absl::StatusOr<std::string> Submit(
      const std::vector<std::string>& arguments) const;
  // Lists this Unix user's jobs whose names end in `suffix`. Those that have
  // ended are included for as long as slurmctld remembers them.
  absl::StatusOr<std::vector<SlurmJob>> List(std::string_view suffix) const;
  // Sends SIGTERM to the job's tasks, and leaves the job its allocation.
  absl::Status Signal(const SlurmJob& job) const;
  absl::Status Cancel(const SlurmJob& job) const;

 private:
  // Returns the command's standard output.
  absl::StatusOr<std::string> Run(
      const std::string& program,
      const std::vector<std::string>& arguments) const;

  const v1::SlurmSettings& settings_;
  const absl::Notification& stop_;
};

}  // namespace traind

#endif  // SERVER_LAUNCH_SLURM_COMMANDS_H_
