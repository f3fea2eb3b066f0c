#ifndef SERVER_LAUNCH_SLURM_LAUNCHER_H_
#define SERVER_LAUNCH_SLURM_LAUNCHER_H_

#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "server/files/state_folder.h"
#include "server/launch/launcher.h"
#include "server/launch/launcher_options.h"
#include "server/launch/slurm/commands.h"
#include "server/launch/slurm/tracker.h"

namespace traind {

// Runs each attempt as one Slurm job. The launcher's own thread runs all of
// Slurm's commands, so an outage delays no caller. It lists all jobs with one
// squeue, when a gang or a node has news and otherwise at each `poll_interval`.
// It also cancels this coordinator's jobs that have no gang.
class SlurmLauncher : public Launcher {
 public:
  // The name of each of this coordinator's jobs ends in `identity`.
  SlurmLauncher(v1::SlurmSettings settings, int slots,
                const std::string& identity, const Path& shared_dir);
  ~SlurmLauncher() override { SlurmLauncher::Stop(); }

  Machine machine() const override;
  bool leaves_ranks() const override { return true; }
  std::string_view stop_notice() const override {
    return "Stopping. The Slurm jobs train on, for the next coordinator to "
           "adopt.";
  }
  // Nodes call the `coordinator` of the settings, or else the advertised
  // address.
  Endpoint EndpointForRanks(
      const CoordinatorEndpoints& coordinator) const override;

  void Start() override;
  void Stop() override;

  absl::StatusOr<std::unique_ptr<Gang>> Launch(
      const GangRequest& request) override;
  std::unique_ptr<Gang> Adopt(const std::string& name) override;

 private:
  using Clock = std::chrono::steady_clock;
  // Maps the name of each job to its tracker.
  using Trackers = std::map<std::string, std::shared_ptr<SlurmTracker>>;

  std::unique_ptr<Gang> NewGang(const std::string& job_name, int ranks,
                                int nodes, std::optional<GangRequest> request)
      ABSL_LOCKS_EXCLUDED(mutex_);
  // Returns the trackers whose gangs still exist.
  Trackers LiveTrackers() ABSL_LOCKS_EXCLUDED(mutex_);
  void Run();
  // Asks Slurm once, and lets each tracker act on the answer.
  absl::Status Reconcile(const Trackers& trackers);
  absl::Status CancelStrays(const Trackers& trackers,
                            const std::vector<SlurmJob>& jobs);
  void RemoveStrayFolders(const Trackers& trackers) const;

  const v1::SlurmSettings settings_;
  const int slots_;
  const std::string suffix_;
  // Holds the SlurmFolder of each job.
  const Path folder_;
  absl::Notification stop_;
  const SlurmCommands slurm_{settings_, stop_};
  // Maps the id of each job that has no gang and has not ended to the time when
  // it was first seen so. Only the launcher's thread uses it.
  std::map<std::string, Clock::time_point> strays_;

  absl::Mutex mutex_;
  // Each gang owns its tracker.
  std::vector<std::weak_ptr<SlurmTracker>> trackers_ ABSL_GUARDED_BY(mutex_);
  std::thread thread_;
};

inline constexpr char kSlurmHelp[] =
    "Run the ranks as Slurm jobs, with this file's settings";

// Makes a launcher for the cluster that Slurm's commands on this host reach.
absl::StatusOr<std::unique_ptr<Launcher>> MakeSlurmLauncher(
    const LauncherOptions& options, const StateFolder& state);

}  // namespace traind

#endif  // SERVER_LAUNCH_SLURM_LAUNCHER_H_
