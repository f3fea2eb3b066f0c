#ifndef SERVER_LAUNCH_SLURM_TRACKER_H_
#define SERVER_LAUNCH_SLURM_TRACKER_H_

#include <atomic>
#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "common/job/slurm_folder.h"
#include "server/launch/launcher.h"
#include "server/launch/slurm/commands.h"

namespace traind {

// Tracks the Slurm job of one attempt. It holds what the scheduler wants of
// that job and what has become of it. Only the launcher's thread calls Look and
// Reconcile. The other methods are thread-safe, and wait neither for Slurm nor
// for the shared folder.
class SlurmTracker {
 public:
  struct Ending {
    ExitStatus exit;
    std::string explanation;
    bool out_of_memory = false;
  };

  // If `request` is empty, an earlier coordinator has submitted the job.
  SlurmTracker(const v1::SlurmSettings& settings, SlurmFolder folder, int ranks,
               int nodes, std::optional<GangRequest> request);

  // Returns the name of the Slurm job, which its folder has too.
  std::string name() const { return folder_.root().filename(); }
  void Terminate() { terminate_ = true; }
  void Kill() { kill_ = true; }
  // Returns nothing while the rank runs or waits to run.
  std::optional<Ending> EndingOf(int rank);
  Gang::News news();

  // Reads the orders and the nodes' notes. Returns true if either is new, so
  // that Slurm should be asked now.
  bool Look();
  // Carries out the orders and publishes what is known. `jobs` have this
  // tracker's name, and were listed after the last Look. If they are an error,
  // no command is run. Nor is sbatch if `last_sbatch`, which the trackers of a
  // round share, is an error. Returns any error of scancel.
  absl::Status Reconcile(const SlurmCommands& slurm,
                         const absl::StatusOr<std::vector<SlurmJob>>& jobs,
                         absl::Status& last_sbatch);

 private:
  using Clock = std::chrono::steady_clock;

  bool AllStarted() const { return std::ssize(notes_.started) >= nodes_; }
  bool AllEnded() const { return std::ssize(endings_) >= ranks_; }
  // Returns true if the attempt's end has a cause other than a rank's exit.
  bool IsGivenUp() const {
    return revoked_at_ || !news_.disruption.empty() || !news_.failure.ok();
  }
  std::string Subject() const;
  void Revoke();
  std::optional<SlurmJob> Choose(const std::vector<SlurmJob>& jobs);
  absl::Status Submit(const SlurmCommands& slurm);
  absl::Status CarryOut(const SlurmCommands& slurm, const SlurmJob& job);
  void Follow(const SlurmJob& job);
  void ExplainWait(const SlurmJob& job);
  void Disrupt(const std::string& what, bool out_of_time = false);
  void TakeExits();
  // Gives this ending to each rank that has none.
  void EndAll(const Ending& ending);
  void Publish();

  const v1::SlurmSettings& settings_;
  const SlurmFolder folder_;
  const int ranks_;
  const int nodes_;
  std::atomic<bool> terminate_ = false;
  std::atomic<bool> kill_ = false;

  // Only the launcher's thread uses the members of this group. The request is
  // kept until the job is known to exist.
  std::optional<GangRequest> request_;
  bool just_adopted_ = !request_;
  std::string id_;
  SlurmFolder::Notes notes_;
  // These two are the orders as of the last Look.
  bool stopping_ = false;
  bool killing_ = false;
  bool looked_ = false;
  bool signalled_ = false;
  std::optional<Clock::time_point> allocated_at_;
  std::optional<Clock::time_point> revoked_at_;
  std::map<int, Ending> endings_;
  Gang::News news_;

  absl::Mutex mutex_;
  // These are the copies that other threads read.
  std::map<int, Ending> shown_endings_ ABSL_GUARDED_BY(mutex_);
  Gang::News shown_news_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace traind

#endif  // SERVER_LAUNCH_SLURM_TRACKER_H_
