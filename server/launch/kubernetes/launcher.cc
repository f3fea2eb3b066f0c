#include "server/launch/kubernetes/launcher.h"

#include <iostream>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/base/text.h"

namespace traind {
namespace {

using Kind = KubernetesApi::Kind;
using Order = JobTracker::Order;

// Well within Attempt::kGrace, in which the cause of a lost peer must show.
constexpr std::chrono::seconds kBusyPoll(1);
constexpr std::chrono::seconds kIdlePoll(60);
// However often the gangs ask.
constexpr std::chrono::milliseconds kLeastPause(100);

}  // namespace

class KubernetesLauncher::JobGang : public Gang {
 public:
  JobGang(KubernetesLauncher& launcher, JobTracker::Shape shape,
          std::optional<GangRequest> request)
      : launcher_(launcher),
        tracker_(std::make_shared<JobTracker>(launcher.site_, std::move(shape),
                                              std::move(request))) {
    launcher_.Change(
        [&] { launcher_.trackers_[tracker_->shape().name] = tracker_; });
  }
  ~JobGang() override {
    launcher_.Change(
        [&] { launcher_.trackers_.erase(tracker_->shape().name); });
  }

  std::string Name() const override {
    const JobTracker::Shape& shape = tracker_->shape();
    return absl::StrCat(shape.name, ":", shape.pods, ":", shape.ranks_per_pod);
  }
  int Pid(int /*rank*/) const override { return 0; }
  std::optional<ExitStatus> Exit(int rank) override {
    return tracker_->PodOf(rank).exit;
  }
  std::string ExplainExit(int rank) override {
    return tracker_->PodOf(rank).ending;
  }
  News Observe() override { return tracker_->news(); }
  void Terminate() override {
    launcher_.Change([&] { tracker_->Give(Order::kTerminate); });
  }
  void Kill() override {
    launcher_.Change([&] { tracker_->Give(Order::kKill); });
  }

 private:
  KubernetesLauncher& launcher_;
  const std::shared_ptr<JobTracker> tracker_;
};

void KubernetesLauncher::Start() {
  thread_ = std::jthread([this](const std::stop_token& stop) { Run(stop); });
}

absl::StatusOr<std::unique_ptr<Gang>> KubernetesLauncher::Launch(
    const GangRequest& request) {
  return std::make_unique<JobGang>(
      *this,
      JobTracker::Shape{NewJobName(request),
                        request.ranks / request.ranks_per_node,
                        request.ranks_per_node},
      request);
}

std::unique_ptr<Gang> KubernetesLauncher::Adopt(const std::string& name) {
  const std::vector<std::string> parts = absl::StrSplit(name, ':');
  JobTracker::Shape shape{.name = parts[0]};
  // Another launcher's ranks count as gone.
  if (parts.size() != 3 || !absl::SimpleAtoi(parts[1], &shape.pods) ||
      !absl::SimpleAtoi(parts[2], &shape.ranks_per_pod))
    shape = {.name = name};
  return std::make_unique<JobGang>(*this, std::move(shape), std::nullopt);
}

void KubernetesLauncher::Change(absl::FunctionRef<void()> change) {
  const std::lock_guard lock(mutex_);
  change();
  changed_ = true;
  wake_.notify_all();
}

void KubernetesLauncher::Run(const std::stop_token& stop) {
  absl::Status last;
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    changed_ = false;
    const Trackers trackers = trackers_;
    lock.unlock();
    const absl::StatusOr<bool> occupied = Reconcile(trackers);
    if (!occupied.ok()) {
      for (const auto& [name, tracker] : trackers)
        tracker->NoteListFailed(occupied.status());
    }
    if (std::exchange(last, occupied.status()) != occupied.status())
      std::cerr << Printable(absl::StrCat(
                       "Kubernetes: ",
                       last.ok() ? "the API answers again" : last.message())) +
                       "\n";
    lock.lock();
    wake_.wait_for(lock, stop, kLeastPause, [] { return false; });
    const bool busy = !trackers.empty() || occupied.value_or(true);
    wake_.wait_for(lock, stop, busy ? kBusyPoll : kIdlePoll,
                   [&] { return changed_; });
  }
}

absl::StatusOr<bool> KubernetesLauncher::Reconcile(const Trackers& trackers) {
  const std::string ours = absl::StrCat(kCoordinatorLabel, "=", site_.identity);
  // The Jobs first, so that their status tells of nothing that the pods' does
  // not.
  ASSIGN_OR_RETURN(std::vector<Json> job_list,
                   api_.List(Kind::kJob, "labelSelector", ours));
  ASSIGN_OR_RETURN(std::vector<Json> pod_list,
                   api_.List(Kind::kPod, "labelSelector", ours));
  std::map<std::string, Json> jobs;
  std::map<std::string, std::vector<Json>> pods;
  for (Json& job : job_list) {
    const std::string name = TextAt(job, "/metadata/name");
    // The next round tries again.
    if (!trackers.contains(name)) api_.Delete(Kind::kJob, name).IgnoreError();
    jobs[name] = std::move(job);
  }
  for (Json& pod : pod_list) {
    const std::string job =
        TextAt(pod, "/metadata/labels/batch.kubernetes.io~1job-name");
    if (!trackers.contains(job))
      api_.Delete(Kind::kPod, TextAt(pod, "/metadata/name"), /*at_once=*/true)
          .IgnoreError();
    pods[job].push_back(std::move(pod));
  }
  for (const auto& [name, tracker] : trackers)
    tracker->Reconcile(api_, jobs[name], pods[name]);
  return !job_list.empty() || !pod_list.empty();
}

}  // namespace traind
