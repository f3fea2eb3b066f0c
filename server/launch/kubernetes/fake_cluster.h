#ifndef SERVER_LAUNCH_KUBERNETES_FAKE_CLUSTER_H_
#define SERVER_LAUNCH_KUBERNETES_FAKE_CLUSTER_H_

#include <algorithm>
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
  using Kind = KubernetesApi::Kind;
  // Says how the watches of one kind behave. Lagging ones tell of nothing, and
  // broken ones give an error at each read.
  enum class Watches { kWorking, kLagging, kBroken, kRefused };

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
    if (code != 0 && !job_.is_null())
      job_["status"]["failed"] = IntegerAt(job_, "/status/failed") + 1;
  }
  void SetWatches(Kind kind, Watches how) {
    const absl::MutexLock lock(mutex_);
    watches_[kind] = how;
  }
  int CountLists(Kind kind) {
    const absl::MutexLock lock(mutex_);
    return lists_[kind];
  }

 private:
  // A version is the listing itself, so a watch can tell what differs from it.
  class Watch : public KubernetesApi::Watch {
   public:
    Watch(FakeCluster& cluster, Kind kind, const std::string& version)
        : cluster_(cluster),
          kind_(kind),
          told_(Json::parse(version).get<std::vector<Json>>()) {}

    absl::StatusOr<std::vector<KubernetesApi::Change>> TakeChanges() override {
      std::vector<KubernetesApi::Change> changes;
      const Watches how = cluster_.WatchesOf(kind_);
      if (how == Watches::kLagging) return changes;
      if (how != Watches::kWorking) return absl::UnavailableError("it broke");
      const std::vector<Json> now = cluster_.ObjectsOf(kind_);
      const auto name = [](const Json& one) {
        return TextAt(one, "/metadata/name");
      };
      for (const Json& old : told_) {
        if (std::ranges::count(now, name(old), name) == 0)
          changes.push_back({.deleted = true, .object = old});
      }
      for (const Json& object : now) {
        if (std::ranges::count(told_, object) == 0)
          changes.push_back({.object = object});
      }
      told_ = now;
      return changes;
    }

   private:
    FakeCluster& cluster_;
    const Kind kind_;
    std::vector<Json> told_;
  };

  class Api : public KubernetesApi {
   public:
    explicit Api(FakeCluster& cluster) : cluster_(cluster) {}

    absl::StatusOr<Json> Create(Kind kind, const Json& object) override {
      return cluster_.Create(kind, object);
    }
    absl::StatusOr<Listing> List(Kind kind, std::string_view /*selector*/,
                                 const std::string& /*terms*/) override {
      cluster_.CountList(kind);
      const std::vector<Json> objects = cluster_.ObjectsOf(kind);
      return Listing{objects, Json(objects).dump()};
    }
    absl::StatusOr<std::unique_ptr<KubernetesApi::Watch>> StartWatch(
        Kind kind, const std::string& /*labels*/,
        const std::string& version) override {
      if (cluster_.WatchesOf(kind) == Watches::kRefused)
        return absl::PermissionDeniedError("watching is forbidden");
      return std::make_unique<FakeCluster::Watch>(cluster_, kind, version);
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

  Watches WatchesOf(Kind kind) {
    const absl::MutexLock lock(mutex_);
    return watches_[kind];
  }

  void CountList(Kind kind) {
    const absl::MutexLock lock(mutex_);
    ++lists_[kind];
  }

  std::vector<Json> ObjectsOf(Kind kind) {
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
  std::map<Kind, Watches> watches_ ABSL_GUARDED_BY(mutex_);
  std::map<Kind, int> lists_ ABSL_GUARDED_BY(mutex_);
  Json job_ ABSL_GUARDED_BY(mutex_);
  Json secret_ ABSL_GUARDED_BY(mutex_);
  // The key is the pod's completion index.
  std::map<int, Json> pods_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace traind

#endif  // SERVER_LAUNCH_KUBERNETES_FAKE_CLUSTER_H_
