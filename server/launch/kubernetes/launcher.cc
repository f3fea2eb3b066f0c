#include "server/launch/kubernetes/launcher.h"

#include <cstdlib>
#include <utility>

#include "absl/log/log.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/base/escape.h"
#include "server/launch/kubernetes/settings.h"

namespace traind {
namespace {

using Kind = KubernetesApi::Kind;
using Order = JobTracker::Order;

// A round reads the watches, and needs no request. It comes well within
// Attempt::kGrace, in which the cause of a lost peer must show.
constexpr absl::Duration kBusyPause = absl::Seconds(1);
constexpr absl::Duration kIdlePause = absl::Seconds(60);
// However often the gangs ask.
constexpr absl::Duration kLeastPause = absl::Milliseconds(100);

}  // namespace

class KubernetesLauncher::JobGang : public Gang {
 public:
  JobGang(KubernetesLauncher& launcher, JobTracker::Shape shape,
          std::optional<GangRequest> request)
      : launcher_(launcher),
        tracker_(std::make_shared<JobTracker>(launcher.site_, std::move(shape),
                                              std::move(request))) {
    launcher_.Track(tracker_);
  }
  ~JobGang() override { launcher_.Forget(*tracker_); }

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
  bool RanOutOfMemory(int rank) override {
    return tracker_->PodOf(rank).out_of_memory;
  }
  News Observe() override { return tracker_->news(); }
  void Terminate() override { launcher_.Give(*tracker_, Order::kTerminate); }
  void Kill() override { launcher_.Give(*tracker_, Order::kKill); }

 private:
  KubernetesLauncher& launcher_;
  const std::shared_ptr<JobTracker> tracker_;
};

Machine KubernetesLauncher::machine() const {
  const v1::KubernetesSettings& settings = site_.settings;
  return {.slots = slots_,
          .gpus = settings.gpus_per_node(),
          .cores = slots_ * settings.cpus_per_rank(),
          .max_ranks_per_node = settings.max_ranks_per_node()};
}

Endpoint KubernetesLauncher::EndpointForRanks(
    const CoordinatorEndpoints& coordinator) const {
  Endpoint endpoint = coordinator.on_host;
  const std::string& address = site_.settings.coordinator();
  endpoint.address = address.empty() ? coordinator.advertised.address : address;
  return endpoint;
}

void KubernetesLauncher::Start() {
  thread_ = std::thread(&KubernetesLauncher::Run, this);
}

void KubernetesLauncher::Stop() {
  {
    const absl::MutexLock lock(mutex_);
    stopping_ = true;
  }
  if (thread_.joinable()) thread_.join();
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

void KubernetesLauncher::Track(std::shared_ptr<JobTracker> tracker) {
  const std::string name = tracker->shape().name;
  const absl::MutexLock lock(mutex_);
  trackers_[name] = std::move(tracker);
  changed_ = true;
}

void KubernetesLauncher::Forget(const JobTracker& tracker) {
  const absl::MutexLock lock(mutex_);
  trackers_.erase(tracker.shape().name);
  changed_ = true;
}

void KubernetesLauncher::Give(JobTracker& tracker, Order order) {
  tracker.Give(order);
  const absl::MutexLock lock(mutex_);
  changed_ = true;
}

void KubernetesLauncher::Run() {
  absl::Status last;
  bool busy = false;
  do {
    const Trackers trackers = BeginRound();
    const absl::StatusOr<bool> occupied = Reconcile(trackers);
    if (!occupied.ok()) {
      for (const auto& [name, tracker] : trackers)
        tracker->NoteListFailed(occupied.status());
    }
    if (std::exchange(last, occupied.status()) != occupied.status()) {
      if (last.ok()) {
        LOG(INFO) << "Kubernetes: the API answers again";
      } else {
        LOG(WARNING) << "Kubernetes: " << EscapeLine(last.message());
      }
    }
    busy = !trackers.empty() || occupied.value_or(true);
  } while (AwaitNextRound(busy));
}

KubernetesLauncher::Trackers KubernetesLauncher::BeginRound() {
  const absl::MutexLock lock(mutex_);
  changed_ = false;
  return trackers_;
}

bool KubernetesLauncher::AwaitNextRound(bool busy) {
  const absl::MutexLock lock(mutex_);
  mutex_.AwaitWithTimeout(absl::Condition(&stopping_), kLeastPause);
  mutex_.AwaitWithTimeout(
      absl::Condition(this, &KubernetesLauncher::HasChangedOrIsStopping),
      busy ? kBusyPause : kIdlePause);
  return !stopping_;
}

absl::StatusOr<bool> KubernetesLauncher::Reconcile(const Trackers& trackers) {
  RETURN_IF_ERROR(mirror_.Update());
  for (const auto& [name, objects] : mirror_.objects()) {
    if (trackers.contains(name)) continue;
    // After a failure, the next round tries again.
    if (!objects.job.is_null())
      api_->Delete(Kind::kJob, name, /*at_once=*/false).IgnoreError();
    for (const Json& pod : objects.pods)
      api_->Delete(Kind::kPod, TextAt(pod, "/metadata/name"), /*at_once=*/true)
          .IgnoreError();
  }
  for (const auto& [name, tracker] : trackers)
    tracker->Reconcile(*api_, mirror_);
  return !mirror_.objects().empty();
}

absl::StatusOr<std::unique_ptr<Launcher>> MakeKubernetesLauncher(
    const LauncherOptions& options, const StateFolder& state) {
  Site site{.shared_dir = state.shared()};
  ASSIGN_OR_RETURN(site.settings,
                   LoadKubernetesSettings(options.settings_file));
  ASSIGN_OR_RETURN(site.identity, ReadOrMakeRandomWord(state.identity(), 8));
  for (const char* name : {"HF_TOKEN", "AWS_ACCESS_KEY_ID",
                           "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"}) {
    if (const char* value = std::getenv(name); value != nullptr && *value != 0)
      site.credentials[name] = value;
  }
  ASSIGN_OR_RETURN(std::unique_ptr<KubernetesApi> api,
                   KubernetesApi::Open(options.kubernetes_credentials));
  return std::make_unique<KubernetesLauncher>(
      std::move(site), options.slots.value(), std::move(api));
}

}  // namespace traind
