#include "server/launch/kubernetes/job_tracker.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "server/launch/kubernetes/settings.h"

namespace traind {
namespace {

using Kind = KubernetesApi::Kind;

constexpr char kStarting[] = "starting the pods";
// Most pods are running by then, and their events of no interest.
constexpr std::chrono::seconds kUsualStart(2);
constexpr std::chrono::seconds kLongestPause(60);
// Ranks that still report exit within a heartbeat. Forcing their pods' deletion
// would not end them any sooner, only hide that they still run.
constexpr std::chrono::seconds kTimeToExit(5);

}  // namespace

JobTracker::JobTracker(const Site& site, Shape shape,
                       std::optional<GangRequest> request)
    : site_(site),
      shape_(std::move(shape)),
      request_(std::move(request)),
      draft_{std::vector<PodStatus>(shape_.pods), {.waiting = kStarting}},
      view_(draft_) {}

void JobTracker::Give(Order order) {
  const absl::MutexLock lock(mutex_);
  order_ = std::max(order_.load(), order);
}

PodStatus JobTracker::PodOf(int rank) {
  const absl::MutexLock lock(mutex_);
  const int index = rank / shape_.ranks_per_pod;
  return index < shape_.pods ? view_.pods[index]
                             : PodStatus{.exit = kToldToStop};
}

Gang::News JobTracker::news() {
  const absl::MutexLock lock(mutex_);
  return view_.news;
}

void JobTracker::Reconcile(KubernetesApi& api, ClusterMirror& mirror) {
  const ClusterMirror::Objects none;
  const auto found = mirror.objects().find(shape_.name);
  const auto& [job, pods] =
      found == mirror.objects().end() ? none : found->second;
  const bool creates = request_ && order_ == Order::kRun;
  const absl::Status trouble =
      creates ? Create(api, mirror, job) : CarryOut(api, job, pods);
  // The watches may have lost the server too.
  if (absl::IsUnavailable(trouble)) mirror.Distrust();
  if (creates) return Publish(kStarting, trouble);
  ReadPods(job, pods);
  const std::string waiting =
      started_ || order_ != Order::kRun ? "" : WhyWaiting(api, job);
  started_ = waiting.empty();
  Publish(waiting, trouble);
}

void JobTracker::NoteListFailed(const absl::Status& status) {
  // No pod can start without the Secret, and the Job will be swept up.
  if (request_ && order_ != Order::kRun) {
    for (PodStatus& pod : draft_.pods) pod.exit = kToldToStop;
  }
  Publish(draft_.news.waiting, status);
}

absl::Status JobTracker::Create(KubernetesApi& api, ClusterMirror& mirror,
                                Json job) {
  // If only the reply gets lost, the next list has the Job.
  if (job.is_null()) {
    ASSIGN_OR_RETURN(job, api.Create(Kind::kJob, JobManifest(site_, shape_.name,
                                                             *request_)));
    mirror.AddJob(job);
  }
  absl::Status status =
      api.Create(Kind::kSecret,
                 SecretManifest(site_, job, request_->coordinator))
          .status();
  if (!status.ok() && !absl::IsAlreadyExists(status)) return status;
  request_.reset();
  return absl::OkStatus();
}

absl::Status JobTracker::CarryOut(KubernetesApi& api, const Json& job,
                                  const std::vector<Json>& pods) {
  if (order_ == Order::kRun) return absl::OkStatus();
  // Its pods then get SIGTERM, and their grace period.
  if (!job.is_null())
    RETURN_IF_ERROR(api.Delete(Kind::kJob, shape_.name, /*at_once=*/false));
  if (order_ != Order::kKill) return absl::OkStatus();
  if (!force_time_) force_time_ = Clock::now() + kTimeToExit;
  if (Clock::now() < *force_time_) return absl::OkStatus();
  for (const Json& pod : pods)
    RETURN_IF_ERROR(api.Delete(Kind::kPod, TextAt(pod, "/metadata/name"),
                               /*at_once=*/true));
  return absl::OkStatus();
}

void JobTracker::Disrupt(const std::string& reason) {
  if (order_ == Order::kRun && draft_.news.disruption.empty())
    draft_.news.disruption = reason;
}

void JobTracker::ReadPods(const Json& job, const std::vector<Json>& pods) {
  std::vector<std::optional<PodStatus>> found(shape_.pods);
  for (const Json& pod : pods) {
    int index = 0;
    if (absl::SimpleAtoi(TextAt(pod,
                                "/metadata/annotations/"
                                "batch.kubernetes.io~1job-completion-index"),
                         &index) &&
        index >= 0 && index < shape_.pods)
      found[index] = PodStatus::Of(pod);
  }
  if (job.is_null())
    Disrupt(absl::StrCat("the Kubernetes Job ", shape_.name, " was deleted"));
  const bool adopted = std::exchange(just_adopted_, false);
  for (int index = 0; index < shape_.pods; ++index) {
    PodStatus& pod = draft_.pods[index];
    if (pod.exit) continue;
    if (found[index]) {
      pod = *std::move(found[index]);
    } else if (!pod.name.empty() || job.is_null()) {
      pod = {.name = pod.name,
             .disruption = "pod " + pod.name + " was deleted",
             .exit = kToldToStop};
    }
    if (adopted && pod.exit && pod.disruption.empty()) {
      pod.disruption =
          (pod.ending.empty() ? "pod " + pod.name + " ended" : pod.ending) +
          " while there was no coordinator";
      pod.exit = kToldToStop;
    }
    // The last coordinator did not live to make the Secret.
    if (inherited_ && absl::StrContains(pod.waiting, "secret \"" + shape_.name +
                                                         "\" not found"))
      Disrupt(pod.waiting);
    if (pod.disruption.empty()) continue;
    Disrupt(At(job, "/spec/suspend") == true
                ? "the Kubernetes Job was suspended, as on preemption by Kueue"
                : pod.disruption);
  }
  const auto has_ended = [](const PodStatus& pod) {
    return pod.exit.has_value();
  };
  if (std::ranges::none_of(draft_.pods, has_ended) &&
      IntegerAt(job, "/status/failed") > 0)
    Disrupt("a pod was deleted as soon as it was made");
}

std::string JobTracker::WhyWaiting(KubernetesApi& api, const Json& job) {
  if (At(job, "/spec/suspend") == true) {
    waiting_since_ = Clock::now();
    return site_.settings.queue().empty()
               ? "the Kubernetes Job is suspended"
               : "waiting in the Kueue queue " + site_.settings.queue();
  }
  for (const PodStatus& pod : draft_.pods) {
    // A quota's refusal, and a volume's, show only as events.
    if (pod.name.empty() && !pod.exit)
      return kStarting + LastWarning(api, shape_.name);
    if (pod.waiting.empty()) continue;
    const bool vague = absl::StrContains(pod.waiting, "ContainerCreating");
    return pod.waiting + (vague ? LastWarning(api, pod.name) : "");
  }
  return "";
}

std::string JobTracker::LastWarning(KubernetesApi& api,
                                    const std::string& object) {
  const Clock::duration waited = Clock::now() - waiting_since_;
  if (waited < kUsualStart) return "";
  if (object == warned_object_ && Clock::now() < next_look_) return warning_;
  // The longer a Job has waited, the less often it asks.
  next_look_ =
      Clock::now() + std::min<Clock::duration>(waited / 4, kLongestPause);
  warned_object_ = object;
  warning_.clear();
  const absl::StatusOr<KubernetesApi::Listing> events =
      api.List(Kind::kEvent, "fieldSelector",
               "type=Warning,involvedObject.name=" + object);
  if (!events.ok() || events->items.empty()) return "";
  const Json& last = *std::ranges::max_element(
      events->items, {},
      [](const Json& event) { return TextAt(event, "/lastTimestamp"); });
  warning_ = absl::StrCat("; ", TextAt(last, "/reason"), ": ",
                          TextAt(last, "/message").substr(0, 500));
  return warning_;
}

void JobTracker::Publish(const std::string& waiting,
                         const absl::Status& trouble) {
  Gang::News& news = draft_.news;
  news.waiting = waiting.empty() || trouble.ok()
                     ? waiting
                     : std::string(trouble.message());
  // An outage is not the job's fault.
  if (absl::IsUnavailable(trouble)) waiting_since_ = Clock::now();
  const std::string& timeout = site_.settings.start_timeout();
  if (request_ && absl::IsInvalidArgument(trouble)) {
    news.failure.Update(Annotate(trouble,
                                 "Kubernetes refuses the Job, so the "
                                 "operator's settings need a change"));
  } else if (!news.waiting.empty() && order_ == Order::kRun &&
             absl::FromChrono(Clock::now() - waiting_since_) >
                 TimeOf(timeout)) {
    news.failure.Update(absl::UnavailableError(
        absl::StrCat("the pods did not start within start_timeout (", timeout,
                     "): ", news.waiting)));
  }
  const absl::MutexLock lock(mutex_);
  view_ = draft_;
}

}  // namespace traind
