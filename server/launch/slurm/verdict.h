// Says what the state of a Slurm job, and its nodes' notes, mean for its ranks.
#ifndef SERVER_LAUNCH_SLURM_VERDICT_H_
#define SERVER_LAUNCH_SLURM_VERDICT_H_

#include <string>

#include "absl/time/time.h"
#include "common/job/slurm_folder.h"
#include "server/launch/slurm/commands.h"

namespace traind {

struct SlurmDisruption {
  // Completes the words "Slurm job ID". It is empty if there is no disruption.
  std::string what;
  bool out_of_time = false;
};

// Tells whether Slurm is taking the ranks away, given that the coordinator has
// not told them to stop. `notes` must have been read before `job` was listed.
// `job` has no state if Slurm could not be asked.
SlurmDisruption FindDisruption(const SlurmJob& job,
                               const SlurmFolder::Notes& notes,
                               absl::Duration checkpoint_before);

// Returns true if Slurm has put a job that had started back into its queue.
bool WasRequeued(const SlurmJob& job, const SlurmFolder::Notes& notes);

// Returns the last few lines of what the job has printed, as one line.
std::string TailOfLog(const SlurmFolder& folder);

struct SlurmEnding {
  // Completes the words "Slurm job ID".
  std::string what;
  bool out_of_memory = false;
};

// Explains a job that has ended by itself, from its state and its log.
SlurmEnding ExplainEnding(const SlurmJob& job, const SlurmFolder& folder);

}  // namespace traind

#endif  // SERVER_LAUNCH_SLURM_VERDICT_H_
