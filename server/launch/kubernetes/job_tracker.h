#ifndef SERVER_LAUNCH_KUBERNETES_JOB_TRACKER_H_
#define SERVER_LAUNCH_KUBERNETES_JOB_TRACKER_H_

#include <atomic>
#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "server/launch/kubernetes/api.h"
#include "server/launch/kubernetes/manifests.h"
#include "server/launch/kubernetes/mirror.h"
#include "server/launch/kubernetes/pod_status.h"
#include "server/launch/launcher.h"

namespace traind {

// Tracks the Kubernetes Job of one attempt. It holds what the scheduler wants
// of that Job and what the cluster has done with it. Only the launcher's thread
// calls Reconcile and NoteListFailed. The other methods are thread-safe and
// never wait for the API.
class JobTracker {
 public:
  enum class Order { kRun, kTerminate, kKill };

  struct Shape {
    std::string name;
    int pods = 0;
    int ranks_per_pod = 1;
  };

  // If `request` is empty, an earlier coordinator has made the Job.
  JobTracker(const Site& site, Shape shape, std::optional<GangRequest> request);

  const Shape& shape() const { return shape_; }
  // Gives an order, unless a stronger one was given before.
  void Give(Order order);
  PodStatus PodOf(int rank);
  Gang::News news();

  // Carries out the current order and updates the pods' status. `mirror` has
  // just been updated.
  void Reconcile(KubernetesApi& api, ClusterMirror& mirror);
  // The launcher calls this instead of Reconcile if the listing failed.
  void NoteListFailed(const absl::Status& status);

 private:
  using Clock = std::chrono::steady_clock;

  struct View {
    std::vector<PodStatus> pods;
    Gang::News news;
  };

  absl::Status Create(KubernetesApi& api, ClusterMirror& mirror, Json job);
  absl::Status CarryOut(KubernetesApi& api, const Json& job,
                        const std::vector<Json>& pods);
  void ReadPods(const Json& job, const std::vector<Json>& pods);
  void Disrupt(const std::string& reason);
  std::string WhyWaiting(KubernetesApi& api, const Json& job);
  std::string LastWarning(KubernetesApi& api, const std::string& object);
  void Publish(const std::string& waiting, const absl::Status& trouble);

  const Site& site_;
  const Shape shape_;
  std::atomic<Order> order_ = Order::kRun;

  // Only the launcher's thread uses the members of this group. The request is
  // kept until both the Job and its Secret exist.
  std::optional<GangRequest> request_;
  const bool inherited_ = !request_;
  bool just_adopted_ = inherited_;
  std::optional<Clock::time_point> force_time_;
  bool started_ = false;
  Clock::time_point waiting_since_ = Clock::now();
  // These are the latest answer of LastWarning, and the time to ask again.
  std::string warned_object_, warning_;
  Clock::time_point next_look_;
  View draft_;

  absl::Mutex mutex_;
  // Holds the copy of `draft_` that other threads read.
  View view_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace traind

#endif  // SERVER_LAUNCH_KUBERNETES_JOB_TRACKER_H_
