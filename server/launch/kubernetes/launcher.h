#ifndef SERVER_LAUNCH_KUBERNETES_LAUNCHER_H_
#define SERVER_LAUNCH_KUBERNETES_LAUNCHER_H_

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "server/files/state_folder.h"
#include "server/launch/kubernetes/job_tracker.h"
#include "server/launch/kubernetes/mirror.h"
#include "server/launch/launcher.h"
#include "server/launch/launcher_options.h"

namespace traind {

// Runs each attempt as a Kubernetes Indexed Job. The launcher's own thread
// watches the API and carries out the gangs' orders, so an outage delays no
// caller. That thread also deletes this coordinator's Jobs that have no gang.
class KubernetesLauncher : public Launcher {
 public:
  KubernetesLauncher(Site site, int slots, std::unique_ptr<KubernetesApi> api)
      : site_(std::move(site)),
        slots_(slots),
        api_(std::move(api)),
        mirror_(*api_, absl::StrCat(kCoordinatorLabel, "=", site_.identity)) {}
  ~KubernetesLauncher() override { KubernetesLauncher::Stop(); }

  Machine machine() const override;
  bool leaves_ranks() const override { return true; }
  std::string_view stop_notice() const override {
    return "Stopping. The pods train on, for the next coordinator to adopt.";
  }
  // Pods call the `coordinator` of the settings, or else the advertised
  // address.
  Endpoint EndpointForRanks(
      const CoordinatorEndpoints& coordinator) const override;

  void Start() override;
  void Stop() override;

  absl::StatusOr<std::unique_ptr<Gang>> Launch(
      const GangRequest& request) override;
  std::unique_ptr<Gang> Adopt(const std::string& name) override;

 private:
  class JobGang;
  // Maps the name of each Job to its tracker.
  using Trackers = std::map<std::string, std::shared_ptr<JobTracker>>;

  // Each of these three methods also makes the thread begin its next round.
  void Track(std::shared_ptr<JobTracker> tracker) ABSL_LOCKS_EXCLUDED(mutex_);
  void Forget(const JobTracker& tracker) ABSL_LOCKS_EXCLUDED(mutex_);
  void Give(JobTracker& tracker, JobTracker::Order order)
      ABSL_LOCKS_EXCLUDED(mutex_);

  void Run() ABSL_LOCKS_EXCLUDED(mutex_);
  // Returns the Jobs to reconcile in the round that now begins.
  Trackers BeginRound() ABSL_LOCKS_EXCLUDED(mutex_);
  // Waits until the next round is due. Returns false once Stop was called.
  bool AwaitNextRound(bool busy) ABSL_LOCKS_EXCLUDED(mutex_);
  bool HasChangedOrIsStopping() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return changed_ || stopping_;
  }
  // Returns true if the cluster holds any Job or pod of this coordinator.
  absl::StatusOr<bool> Reconcile(const Trackers& trackers);

  const Site site_;
  const int slots_;
  // Only the launcher's thread uses these two.
  const std::unique_ptr<KubernetesApi> api_;
  ClusterMirror mirror_;

  absl::Mutex mutex_;
  bool changed_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  Trackers trackers_ ABSL_GUARDED_BY(mutex_);
  std::thread thread_;
};

inline constexpr char kKubernetesHelp[] =
    "Run the ranks in pods, with this file's settings";

// Makes a launcher for the cluster in which the coordinator runs. It passes the
// coordinator's HF_TOKEN on to the pods.
absl::StatusOr<std::unique_ptr<Launcher>> MakeKubernetesLauncher(
    const LauncherOptions& options, const StateFolder& state);

}  // namespace traind

#endif  // SERVER_LAUNCH_KUBERNETES_LAUNCHER_H_
