#ifndef SERVER_LAUNCH_KUBERNETES_MIRROR_H_
#define SERVER_LAUNCH_KUBERNETES_MIRROR_H_

#include <chrono>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "server/launch/kubernetes/api.h"

namespace traind {

// Keeps a copy of the Jobs and pods that have a label. It lists them once and
// then watches them, so a cluster in which nothing happens gets no requests. It
// is not thread-safe.
class ClusterMirror {
 public:
  struct Objects {
    // Is null if only pods are left.
    Json job;
    std::vector<Json> pods;
  };

  ClusterMirror(KubernetesApi& api, std::string labels)
      : api_(api), labels_(std::move(labels)) {}

  // Takes in what has changed. After any error of a watch, and after its end,
  // it lists everything again. If that fails, the copy must not be used, as
  // what it lacks would look deleted.
  absl::Status Update();
  // Makes the next Update list again.
  void Distrust();
  // Adds a Job that was just created, of which the watch has yet to tell.
  void AddJob(Json job);

  // Maps the name of each Job to its objects.
  const std::map<std::string, Objects>& objects() const { return objects_; }

 private:
  using Clock = std::chrono::steady_clock;
  using Kind = KubernetesApi::Kind;

  // Returns false if only a new list can give a true picture.
  bool FollowWatches();
  absl::Status ListAndWatch();
  std::unique_ptr<KubernetesApi::Watch> TryToWatch(Kind kind,
                                                   const std::string& version);
  void Apply(Kind kind, KubernetesApi::Change change);

  KubernetesApi& api_;
  const std::string labels_;
  std::map<std::string, Objects> objects_;
  std::unique_ptr<KubernetesApi::Watch> job_watch_, pod_watch_;
  // After a refusal, no watch is tried before this time.
  Clock::time_point refused_until_;
};

}  // namespace traind

#endif  // SERVER_LAUNCH_KUBERNETES_MIRROR_H_
