#include "server/launch/slurm/tracker.h"

#include <algorithm>
#include <csignal>
#include <tuple>

#include "absl/strings/ascii.h"
#include "common/spec/spec.h"
#include "server/launch/slurm/batch.h"
#include "server/launch/slurm/verdict.h"

namespace traind {
namespace {

using Ending = SlurmTracker::Ending;

// A rank that is taken away counts as having been told to stop, however it
// ends.
Ending Stopped() { return {.exit = {.signal = SIGTERM}}; }

// A job can stay COMPLETING for hours, as behind a node that does not answer.
// Its ranks can do no harm by then, because their attempt is over.
constexpr std::chrono::minutes kLongestCompletion(1);

}  // namespace

SlurmTracker::SlurmTracker(const v1::SlurmSettings& settings,
                           SlurmFolder folder, int ranks, int nodes,
                           std::optional<GangRequest> request)
    : settings_(settings),
      folder_(std::move(folder)),
      ranks_(ranks),
      nodes_(nodes),
      request_(std::move(request)),
      news_{.waiting = request_ ? "submitting a Slurm job" : "asking Slurm"},
      shown_news_(news_) {}

std::optional<Ending> SlurmTracker::EndingOf(int rank) {
  if (rank >= ranks_) return Stopped();
  const absl::MutexLock lock(mutex_);
  const auto found = shown_endings_.find(rank);
  if (found == shown_endings_.end()) return std::nullopt;
  return found->second;
}

Gang::News SlurmTracker::news() {
  const absl::MutexLock lock(mutex_);
  return shown_news_;
}

bool SlurmTracker::Look() {
  const auto before = std::tuple(looked_, stopping_, killing_, notes_.files);
  looked_ = true;
  killing_ = kill_;
  stopping_ = killing_ || terminate_;
  folder_.ReadNotes(notes_);
  // Until all ranks have started, none has anything to save.
  if (!revoked_at_ && (killing_ || (stopping_ && !AllStarted()))) Revoke();
  return before != std::tuple(looked_, stopping_, killing_, notes_.files);
}

void SlurmTracker::Revoke() {
  request_.reset();
  folder_.Revoke();
  revoked_at_ = Clock::now();
  // A node notes its start before it looks for the request a last time, so one
  // that is missing from these notes will start no ranks.
  folder_.ReadNotes(notes_);
  for (int rank = 0; rank < ranks_; ++rank) {
    if (!notes_.started.contains(rank / (ranks_ / nodes_)))
      endings_.try_emplace(rank, Stopped());
  }
}

absl::Status SlurmTracker::Reconcile(
    const SlurmCommands& slurm,
    const absl::StatusOr<std::vector<SlurmJob>>& jobs,
    absl::Status& last_sbatch) {
  absl::Status trouble;
  if (!notes_.claimant.empty()) {
    id_ = notes_.claimant;
    request_.reset();
  }
  if (!jobs.ok()) {
    news_.waiting =
        absl::StrCat("Slurm is out of reach: ", jobs.status().message());
    Follow({});
  } else if (const std::optional<SlurmJob> job = Choose(*jobs)) {
    trouble = CarryOut(slurm, *job);
    ExplainWait(*job);
    Follow(*job);
  } else if (request_) {
    if (last_sbatch.ok()) last_sbatch = Submit(slurm);
    if (!last_sbatch.ok())
      news_.waiting = absl::StrCat("Slurm has not taken the job yet: ",
                                   last_sbatch.message());
  } else {
    Follow({});
    Disrupt("is unknown to Slurm");
    EndAll(Stopped());
  }
  // Slurm may take a job after sbatch has given up on it. If that one runs
  // first, it makes the claim and is followed instead.
  for (const SlurmJob& other : jobs.value_or(std::vector<SlurmJob>())) {
    if (other.id != id_ && other.state == "PENDING")
      trouble.Update(slurm.Cancel(other));
  }
  Publish();
  return trouble;
}

std::optional<SlurmJob> SlurmTracker::Choose(
    const std::vector<SlurmJob>& jobs) {
  // A job that sbatch has refused may be listed as FAILED.
  auto found = std::ranges::find_if(jobs, [&](const SlurmJob& job) {
    return id_.empty() ? !job.HasEnded() : job.id == id_;
  });
  if (found == jobs.end() && id_.empty() && just_adopted_) found = jobs.begin();
  if (found == jobs.end()) return std::nullopt;
  id_ = found->id;
  request_.reset();
  return *found;
}

absl::Status SlurmTracker::Submit(const SlurmCommands& slurm) {
  if (const absl::Status written = WriteBatch(settings_, *request_, folder_);
      !written.ok()) {
    news_.failure = absl::UnavailableError(written.message());
    request_.reset();
    return absl::OkStatus();
  }
  const absl::StatusOr<std::string> id =
      slurm.Submit(SbatchArguments(settings_, *request_, folder_));
  // If only the answer was lost, the next list has the job.
  if (absl::IsUnavailable(id.status())) return id.status();
  request_.reset();
  if (id.ok()) {
    id_ = *id;
    news_.waiting = Subject() + " is pending";
  } else {
    news_.failure = Annotate(id.status(), "Slurm refuses the job");
  }
  return absl::OkStatus();
}

absl::Status SlurmTracker::CarryOut(const SlurmCommands& slurm,
                                    const SlurmJob& job) {
  if (!stopping_ || job.HasEnded() || job.state == "COMPLETING")
    return absl::OkStatus();
  // A cancelled job's tasks get SIGCONT and SIGTERM, but only KillWait to save.
  if (revoked_at_ || job.state != "RUNNING") return slurm.Cancel(job);
  if (signalled_ || std::ssize(notes_.exits) >= ranks_) return absl::OkStatus();
  absl::Status status = slurm.Signal(job);
  signalled_ = status.ok();
  return status;
}

void SlurmTracker::ExplainWait(const SlurmJob& job) {
  if (job.state != "RUNNING") {
    news_.waiting = absl::StrCat(
        Subject(), " is ", absl::AsciiStrToLower(job.state),
        job.reason == "None" ? "" : absl::StrCat(" (", job.reason, ")"));
    return;
  }
  news_.waiting = absl::StrCat(Subject(), " is starting on ", job.nodes);
  if (!allocated_at_) allocated_at_ = Clock::now();
  const std::string& timeout = settings_.start_timeout();
  if (!AllStarted() && !stopping_ &&
      absl::FromChrono(Clock::now() - *allocated_at_) > DurationOf(timeout)) {
    news_.failure.Update(absl::UnavailableError(absl::StrCat(
        Subject(), " did not start its ranks within start_timeout (", timeout,
        "); its output ends: ", TailOfLog(folder_))));
  }
}

void SlurmTracker::Follow(const SlurmJob& job) {
  const bool is_over = job.HasEnded() || WasRequeued(job, notes_);
  // The last notes may have come since the last Look.
  if (is_over) folder_.ReadNotes(notes_);
  if (is_over && !notes_.claimant.empty() && notes_.claimant != job.id) return;
  const SlurmDisruption disruption =
      FindDisruption(job, notes_, DurationOf(settings_.checkpoint_before()));
  if (!disruption.what.empty())
    Disrupt(disruption.what, disruption.out_of_time);
  if (std::exchange(just_adopted_, false) && (is_over || !notes_.exits.empty()))
    Disrupt("ended while there was no coordinator");
  if (!notes_.failure.empty() && !stopping_ && news_.disruption.empty()) {
    news_.failure.Update(absl::UnavailableError(
        absl::StrCat(Subject(), " failed on ", notes_.failure)));
  }
  TakeExits();

  const bool lingers = job.state == "COMPLETING" && revoked_at_ &&
                       Clock::now() - *revoked_at_ > kLongestCompletion;
  if (!is_over && !lingers) return;
  if (IsGivenUp()) return EndAll(Stopped());
  const SlurmEnding ending = ExplainEnding(job, folder_);
  EndAll({.exit = ending.out_of_memory ? ExitStatus{.signal = SIGKILL}
                                       : ExitStatus{.code = kExitFailed},
          .explanation = absl::StrCat(Subject(), " ", ending.what),
          .out_of_memory = ending.out_of_memory});
}

std::string SlurmTracker::Subject() const {
  return "Slurm job " + (id_.empty() ? name() : id_);
}

void SlurmTracker::Disrupt(const std::string& what, bool out_of_time) {
  if (stopping_ || AllEnded() || !news_.disruption.empty() ||
      !news_.failure.ok())
    return;
  news_.disruption = absl::StrCat(Subject(), " ", what);
  news_.out_of_time = out_of_time;
}

void SlurmTracker::TakeExits() {
  for (const auto& [rank, exit] : notes_.exits) {
    if (rank < 0 || rank >= ranks_) continue;
    Ending ending{.exit = exit};
    if (notes_.out_of_memory.contains(rank)) {
      ending.explanation = Subject() + " ran out of memory";
      ending.out_of_memory = true;
    } else if (IsGivenUp()) {
      ending = Stopped();
    }
    endings_.try_emplace(rank, std::move(ending));
  }
}

void SlurmTracker::EndAll(const Ending& ending) {
  for (int rank = 0; rank < ranks_; ++rank) endings_.try_emplace(rank, ending);
}

void SlurmTracker::Publish() {
  if (AllStarted() || AllEnded() || stopping_) news_.waiting.clear();
  const absl::MutexLock lock(mutex_);
  shown_endings_ = endings_;
  shown_news_ = news_;
}

}  // namespace traind
