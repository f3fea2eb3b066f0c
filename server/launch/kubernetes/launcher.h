#ifndef SERVER_LAUNCH_KUBERNETES_LAUNCHER_H_
#define SERVER_LAUNCH_KUBERNETES_LAUNCHER_H_

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "absl/functional/function_ref.h"
#include "server/launch/kubernetes/job_tracker.h"
#include "server/launch/launcher.h"

namespace traind {

// Runs each attempt as an Indexed Job. A thread of its own polls the API and
// carries out the gangs' orders, so that an outage holds up no caller. It also
// deletes those of this coordinator's Jobs that have no Gang.
class KubernetesLauncher : public Launcher {
 public:
  KubernetesLauncher(Site site, KubernetesApi api)
      : site_(std::move(site)), api_(std::move(api)) {}

  // Not before every Job has been adopted.
  void Start();
  // Gangs that are destroyed after this keep running.
  void Stop() { thread_ = {}; }

  absl::StatusOr<std::unique_ptr<Gang>> Launch(
      const GangRequest& request) override;
  std::unique_ptr<Gang> Adopt(const std::string& name) override;

 private:
  class JobGang;
  // By the Job's name.
  using Trackers = std::map<std::string, std::shared_ptr<JobTracker>>;

  void Run(const std::stop_token& stop);
  // Returns whether the cluster has anything of this coordinator's.
  absl::StatusOr<bool> Reconcile(const Trackers& trackers);
  // Has the thread make its round now.
  void Change(absl::FunctionRef<void()> change);

  const Site site_;
  KubernetesApi api_;

  std::mutex mutex_;
  std::condition_variable_any wake_;
  bool changed_ = false;
  Trackers trackers_;
  std::jthread thread_;
};

}  // namespace traind

#endif  // SERVER_LAUNCH_KUBERNETES_LAUNCHER_H_
