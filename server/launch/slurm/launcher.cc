#include "server/launch/slurm/launcher.h"

#include <algorithm>
#include <utility>

#include "absl/log/log.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/fs/folders.h"
#include "common/spec/spec.h"
#include "server/launch/slurm/settings.h"

namespace traind {
namespace {

// The notes are read this often, and Slurm is never asked more often.
constexpr absl::Duration kTick = absl::Seconds(1);
constexpr absl::Duration kIdlePoll = absl::Minutes(5);
// A job whose ranks have just exited gets this long to end as COMPLETED, so
// that the cluster's records do not show it as cancelled.
constexpr std::chrono::seconds kTimeToComplete(5);

class SlurmGang : public Gang {
 public:
  SlurmGang(std::string name, std::shared_ptr<SlurmTracker> tracker)
      : name_(std::move(name)), tracker_(std::move(tracker)) {}

  std::string Name() const override { return name_; }
  int Pid(int /*rank*/) const override { return 0; }
  std::optional<ExitStatus> Exit(int rank) override {
    const auto ending = tracker_->EndingOf(rank);
    return ending ? std::optional(ending->exit) : std::nullopt;
  }
  std::string ExplainExit(int rank) override {
    const auto ending = tracker_->EndingOf(rank);
    return ending ? ending->explanation : "";
  }
  bool RanOutOfMemory(int rank) override {
    const auto ending = tracker_->EndingOf(rank);
    return ending && ending->out_of_memory;
  }
  News Observe() override { return tracker_->news(); }
  void Terminate() override { tracker_->Terminate(); }
  void Kill() override { tracker_->Kill(); }

 private:
  const std::string name_;
  const std::shared_ptr<SlurmTracker> tracker_;
};

}  // namespace

SlurmLauncher::SlurmLauncher(v1::SlurmSettings settings, int slots,
                             const std::string& identity,
                             const Path& shared_dir)
    : settings_(std::move(settings)),
      slots_(slots),
      suffix_("-" + identity),
      folder_(shared_dir / ".traind-slurm" / identity) {}

Machine SlurmLauncher::machine() const {
  return {.slots = slots_,
          .gpus = settings_.gpus_per_node(),
          .cores = slots_ * settings_.cpus_per_rank(),
          .max_ranks_per_node = settings_.max_ranks_per_node()};
}

Endpoint SlurmLauncher::EndpointForRanks(
    const CoordinatorEndpoints& coordinator) const {
  Endpoint endpoint = coordinator.on_host;
  endpoint.address = settings_.coordinator();
  if (!endpoint.address.empty()) return endpoint;
  endpoint.address = coordinator.advertised.address;
  if (endpoint.address.starts_with("127.") ||
      endpoint.address.starts_with("localhost:") ||
      endpoint.address.starts_with("[::1]:")) {
    LOG(WARNING) << "Slurm: ranks on other machines cannot reach "
                 << endpoint.address << "; see --listen";
  }
  return endpoint;
}

void SlurmLauncher::Start() {
  thread_ = std::thread(&SlurmLauncher::Run, this);
}

void SlurmLauncher::Stop() {
  if (!thread_.joinable()) return;
  stop_.Notify();
  thread_.join();
}

absl::StatusOr<std::unique_ptr<Gang>> SlurmLauncher::Launch(
    const GangRequest& request) {
  // An attempt's number comes again if the coordinator dies before storing it.
  return NewGang(absl::StrCat("traind-", request.job_id, "-", request.attempt,
                              "-", RandomHex(2), suffix_),
                 request.ranks, request.ranks / request.ranks_per_node,
                 request);
}

std::unique_ptr<Gang> SlurmLauncher::Adopt(const std::string& name) {
  const std::vector<std::string> parts = absl::StrSplit(name, '/');
  int ranks = 0, nodes = 0;
  if (parts.size() == 3 && parts[0].ends_with(suffix_) &&
      absl::SimpleAtoi(parts[1], &ranks) &&
      absl::SimpleAtoi(parts[2], &nodes) && nodes > 0 && ranks >= nodes)
    return NewGang(parts[0], ranks, nodes, std::nullopt);
  // Another launcher's ranks count as gone.
  return std::make_unique<SlurmGang>(
      name,
      std::make_shared<SlurmTracker>(settings_, SlurmFolder(folder_),
                                     /*ranks=*/0, /*nodes=*/0, std::nullopt));
}

std::unique_ptr<Gang> SlurmLauncher::NewGang(
    const std::string& job_name, int ranks, int nodes,
    std::optional<GangRequest> request) {
  auto tracker =
      std::make_shared<SlurmTracker>(settings_, SlurmFolder(folder_ / job_name),
                                     ranks, nodes, std::move(request));
  const absl::MutexLock lock(mutex_);
  trackers_.push_back(tracker);
  return std::make_unique<SlurmGang>(
      absl::StrCat(job_name, "/", ranks, "/", nodes), std::move(tracker));
}

SlurmLauncher::Trackers SlurmLauncher::LiveTrackers() {
  Trackers live;
  const absl::MutexLock lock(mutex_);
  std::erase_if(trackers_, [&](const std::weak_ptr<SlurmTracker>& weak) {
    const std::shared_ptr<SlurmTracker> tracker = weak.lock();
    if (tracker) live[tracker->name()] = tracker;
    return !tracker;
  });
  return live;
}

void SlurmLauncher::Run() {
  const absl::Duration poll = DurationOf(settings_.poll_interval());
  absl::Status last;
  std::optional<Clock::time_point> asked_at;
  size_t gangs = 0;
  do {
    const Trackers trackers = LiveTrackers();
    bool has_news = std::exchange(gangs, trackers.size()) != trackers.size();
    for (const auto& [name, tracker] : trackers) has_news |= tracker->Look();
    const bool is_idle = trackers.empty() && strays_.empty() && last.ok();
    if (!has_news && asked_at &&
        absl::FromChrono(Clock::now() - *asked_at) <
            (is_idle ? kIdlePoll : poll))
      continue;
    RemoveStrayFolders(trackers);
    const absl::Status status = Reconcile(trackers);
    asked_at = Clock::now();
    if (std::exchange(last, status) == status || stop_.HasBeenNotified())
      continue;
    if (status.ok()) {
      LOG(INFO) << "Slurm: answers again";
    } else {
      LOG(WARNING) << "Slurm: " << status.message();
    }
  } while (!stop_.WaitForNotificationWithTimeout(std::min(kTick, poll)));
}

absl::Status SlurmLauncher::Reconcile(const Trackers& trackers) {
  const absl::StatusOr<std::vector<SlurmJob>> jobs = slurm_.List(suffix_);
  std::map<std::string, std::vector<SlurmJob>> named;
  if (jobs.ok()) {
    for (const SlurmJob& job : *jobs) named[job.name].push_back(job);
  }
  absl::Status trouble = jobs.status(), last_sbatch;
  for (const auto& [name, tracker] : trackers) {
    trouble.Update(jobs.ok()
                       ? tracker->Reconcile(slurm_, named[name], last_sbatch)
                       : tracker->Reconcile(slurm_, jobs, last_sbatch));
  }
  trouble.Update(last_sbatch);
  if (jobs.ok()) trouble.Update(CancelStrays(trackers, *jobs));
  return trouble;
}

absl::Status SlurmLauncher::CancelStrays(const Trackers& trackers,
                                         const std::vector<SlurmJob>& jobs) {
  const auto known = std::exchange(strays_, {});
  const Clock::time_point now = Clock::now();
  absl::Status trouble;
  for (const SlurmJob& job : jobs) {
    if (trackers.contains(job.name) || job.HasEnded() ||
        job.state == "COMPLETING")
      continue;
    const auto seen = known.find(job.id);
    const Clock::time_point since = seen == known.end() ? now : seen->second;
    strays_[job.id] = since;
    if (job.state != "RUNNING" || now - since > kTimeToComplete)
      trouble.Update(slurm_.Cancel(job));
  }
  return trouble;
}

void SlurmLauncher::RemoveStrayFolders(const Trackers& trackers) const {
  // Any nodes of these jobs then kill their ranks.
  for (const Path& folder : ListFolder(folder_)) {
    if (!trackers.contains(folder.filename())) RemoveAll(folder);
  }
}

absl::StatusOr<std::unique_ptr<Launcher>> MakeSlurmLauncher(
    const LauncherOptions& options, const StateFolder& state) {
  ASSIGN_OR_RETURN(v1::SlurmSettings settings,
                   LoadSlurmSettings(options.settings_file));
  if (const absl::Status found = SlurmCommands::Find(settings); !found.ok())
    return BadSpec("--slurm: ", found.message());
  // Slurm would drop it from the path of its output.
  if (state.shared().string().find('\\') != std::string::npos)
    return BadSpec("--shared-dir: Slurm cannot use a path with a backslash");
  ASSIGN_OR_RETURN(const std::string identity,
                   ReadOrMakeRandomWord(state.identity(), 8));
  return std::make_unique<SlurmLauncher>(
      std::move(settings), options.slots.value(), identity, state.shared());
}

}  // namespace traind
