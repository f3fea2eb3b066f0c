#ifndef SERVER_LAUNCH_KUBERNETES_FAKE_CLUSTER_H_
#define SERVER_LAUNCH_KUBERNETES_FAKE_CLUSTER_H_

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "server/launch/kubernetes/api.h"
#include "server/launch/kubernetes/pod_status.h"

namespace traind {

// Stands in for a Kubernetes cluster in tests. It holds at most one Job, whose
// pods start to run as soon as its Secret exists. It is thread-safe.
class FakeCluster {
 public:
  // Returns a client of this cluster. The cluster must outlive it.
  std::unique_ptr<KubernetesApi> Connect() {
    return std::make_unique<Api>(*this);
  }

  // Makes pods outlast the deletion of their Job, until they are forced out.
  void IgnoreSigterm() {
    const absl::MutexLock lock(mutex_);
    ignores_sigterm_ = true;
  }
  bool IsRunning(int index) {
    const absl::MutexLock lock(mutex_);
    return pods_.contains(index) && !PodStatus::Of(pods_[index]).exit;
  }
  // Returns the value that the Secret gives to an environment variable.
  std::string SecretValue(const std::string& variable) {
    const absl::MutexLock lock(mutex_);
    return secret_["stringData"].value(variable, "");
  }
  void EndPod(int index, int code) {
    const absl::MutexLock lock(mutex_);
    pods_.at(index)["status"] =
        StatusOf({{"terminated", {{"exitCode", code}}}});
  }

 private:
  using Kind = KubernetesApi::Kind;

  class Api : public KubernetesApi {
   public:
    explicit Api(FakeCluster& cluster) : cluster_(cluster) {}

    absl::StatusOr<Json> Create(Kind kind, const Json& object) override {
      return cluster_.Create(kind, object);
    }
    absl::StatusOr<std::vector<Json>> List(
        Kind kind, std::string_view /*selector*/,
        const std::string& /*terms*/) override {
      return cluster_.List(kind);
    }
    absl::Status Delete(Kind kind, const std::string& name,
                        bool at_once) override {
      cluster_.Delete(kind, name, at_once);
      return absl::OkStatus();
    }

   private:
    FakeCluster& cluster_;
  };

  static Json StatusOf(const Json& state) {
    const Json container = {{"name", PodStatus::kContainer}, {"state", state}};
    return {{"containerStatuses", Json::array({container})}};
  }

  absl::StatusOr<Json> Create(Kind kind, const Json& object) {
    const absl::MutexLock lock(mutex_);
    Json& stored = kind == Kind::kJob ? job_ : secret_;
    if (!stored.is_null()) return absl::AlreadyExistsError("it exists");
    stored = object;
    if (kind == Kind::kSecret) StartPods();
    return stored;
  }

  void StartPods() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const std::string job = TextAt(job_, "/metadata/name");
    for (int index = 0; index < IntegerAt(job_, "/spec/completions"); ++index) {
      Json& metadata = pods_[index]["metadata"];
      metadata["name"] = absl::StrCat(job, "-", index);
      metadata["labels"]["batch.kubernetes.io/job-name"] = job;
      metadata["annotations"]["batch.kubernetes.io/job-completion-index"] =
          absl::StrCat(index);
      pods_[index]["status"] = StatusOf({{"running", Json::object()}});
    }
  }

  std::vector<Json> List(Kind kind) {
    const absl::MutexLock lock(mutex_);
    std::vector<Json> objects;
    if (kind == Kind::kJob && !job_.is_null()) objects.push_back(job_);
    if (kind == Kind::kPod) {
      for (const auto& [index, pod] : pods_) objects.push_back(pod);
    }
    return objects;
  }

  void Delete(Kind kind, const std::string& name, bool at_once) {
    const absl::MutexLock lock(mutex_);
    if (kind == Kind::kJob && TextAt(job_, "/metadata/name") == name) {
      job_ = secret_ = nullptr;
      if (!ignores_sigterm_) pods_.clear();
    } else if (kind == Kind::kPod && (at_once || !ignores_sigterm_)) {
      std::erase_if(pods_, [&](const auto& entry) {
        return TextAt(entry.second, "/metadata/name") == name;
      });
    }
  }

  absl::Mutex mutex_;
  bool ignores_sigterm_ ABSL_GUARDED_BY(mutex_) = false;
  Json job_ ABSL_GUARDED_BY(mutex_);
  Json secret_ ABSL_GUARDED_BY(mutex_);
  // The key is the pod's completion index.
  std::map<int, Json> pods_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace traind

#endif  // SERVER_LAUNCH_KUBERNETES_FAKE_CLUSTER_H_
