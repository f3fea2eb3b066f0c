#include "server/launch/kubernetes/mirror.h"

#include "absl/log/log.h"
#include "common/base/escape.h"

namespace traind {
namespace {

constexpr std::chrono::minutes kPauseAfterRefusal(10);

std::string NameOf(const Json& object) {
  return TextAt(object, "/metadata/name");
}

}  // namespace

absl::Status ClusterMirror::Update() {
  return FollowWatches() ? absl::OkStatus() : ListAndWatch();
}

void ClusterMirror::Distrust() {
  job_watch_.reset();
  pod_watch_.reset();
}

void ClusterMirror::AddJob(Json job) {
  Apply(Kind::kJob, {.object = std::move(job)});
}

bool ClusterMirror::FollowWatches() {
  if (job_watch_ == nullptr || pod_watch_ == nullptr) return false;
  // The pods first, so that a Job's suspension is known by the time that its
  // pods are seen to go.
  auto pods = pod_watch_->TakeChanges();
  auto jobs = job_watch_->TakeChanges();
  if (!pods.ok() || !jobs.ok()) return false;
  for (KubernetesApi::Change& change : *pods)
    Apply(Kind::kPod, std::move(change));
  for (KubernetesApi::Change& change : *jobs) {
    // The two watches are not in step. If the pods' lagged, a failed pod that
    // the Job counts would look like one that was deleted unseen.
    const auto known = objects_.find(NameOf(change.object));
    if (!change.deleted && known != objects_.end() &&
        IntegerAt(change.object, "/status/failed") >
            IntegerAt(known->second.job, "/status/failed"))
      return false;
    Apply(Kind::kJob, std::move(change));
  }
  return true;
}

absl::Status ClusterMirror::ListAndWatch() {
  Distrust();
  // The Jobs first, so that their status tells of nothing that the pods' does
  // not.
  ASSIGN_OR_RETURN(KubernetesApi::Listing jobs,
                   api_.List(Kind::kJob, "labelSelector", labels_));
  ASSIGN_OR_RETURN(KubernetesApi::Listing pods,
                   api_.List(Kind::kPod, "labelSelector", labels_));
  objects_.clear();
  for (Json& job : jobs.items) Apply(Kind::kJob, {.object = std::move(job)});
  for (Json& pod : pods.items) Apply(Kind::kPod, {.object = std::move(pod)});
  job_watch_ = TryToWatch(Kind::kJob, jobs.version);
  if (job_watch_ != nullptr) pod_watch_ = TryToWatch(Kind::kPod, pods.version);
  return absl::OkStatus();
}

std::unique_ptr<KubernetesApi::Watch> ClusterMirror::TryToWatch(
    Kind kind, const std::string& version) {
  if (Clock::now() < refused_until_) return nullptr;
  auto watch = api_.StartWatch(kind, labels_, version);
  if (watch.ok()) return *std::move(watch);
  // The Role of an earlier release has no right to watch.
  if (absl::IsPermissionDenied(watch.status())) {
    refused_until_ = Clock::now() + kPauseAfterRefusal;
    LOG(WARNING) << "Kubernetes: listing Jobs and pods each second, as "
                 << EscapeLine(watch.status().message());
  }
  return nullptr;
}

void ClusterMirror::Apply(Kind kind, KubernetesApi::Change change) {
  Json& object = change.object;
  const std::string name = NameOf(object);
  const std::string job_name =
      kind == Kind::kJob
          ? name
          : TextAt(object, "/metadata/labels/batch.kubernetes.io~1job-name");
  // It is the larger part of an object, and of no use here.
  if (At(object, "/metadata").is_object())
    object["metadata"].erase("managedFields");
  Objects& objects = objects_[job_name];
  if (kind == Kind::kJob) {
    objects.job = change.deleted ? Json() : std::move(object);
  } else {
    std::erase_if(objects.pods,
                  [&](const Json& pod) { return NameOf(pod) == name; });
    if (!change.deleted) objects.pods.push_back(std::move(object));
  }
  if (objects.job.is_null() && objects.pods.empty()) objects_.erase(job_name);
}

}  // namespace traind
