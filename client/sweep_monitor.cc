#include "client/sweep_monitor.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "client/sweep/halving.h"
#include "client/sweep/report.h"
#include "common/base/text.h"
#include "common/job/job_state.h"

namespace traind {
namespace {

bool IsPausedOrPausing(const v1::Job& job) {
  return job.state() == v1::Job::PAUSED || job.state() == v1::Job::PAUSING;
}

std::string NameOf(const Trial& trial) {
  return absl::StrCat(trial.job.id(), " (", Describe(trial.point), ")");
}

std::string Describe(const JobScore& score) {
  return absl::StrFormat("%s %.4f", score.metric, score.value);
}

}  // namespace

SweepMonitor::SweepMonitor(const Client& client, std::vector<Trial> trials,
                           std::optional<double> stop_at)
    : client_(client),
      trials_(std::move(trials)),
      stop_at_(stop_at),
      decided_(!stop_at) {
  for (int i = 0; i < std::ssize(trials_); ++i) {
    if (IsPausedOrPausing(trials_[i].job)) held_.insert(i);
  }
}

absl::Status SweepMonitor::Follow(const std::atomic<bool>& interrupted) {
  const auto ended = [](const Trial& trial) {
    return IsFinal(trial.job.state());
  };
  while (true) {
    RETURN_IF_ERROR(Refresh());
    ShowProgress();
    if (std::ranges::all_of(trials_, ended)) return absl::OkStatus();
    if (interrupted) return PauseAll();
    RETURN_IF_ERROR(Steer());
    absl::SleepFor(absl::Milliseconds(100 + 5 * std::ssize(trials_)));
  }
}

absl::Status SweepMonitor::Refresh() {
  for (Trial& trial : trials_) {
    // Somebody may resume a failed job.
    if (IsFinal(trial.job.state()) && trial.job.state() != v1::Job::FAILED)
      continue;
    const absl::StatusOr<v1::Job> job = client_.Get(trial.job.id());
    // Or they may delete it.
    if (absl::IsNotFound(job.status()) && IsFinal(trial.job.state())) continue;
    RETURN_IF_ERROR(job.status());
    Update(trial, *job);
  }
  return absl::OkStatus();
}

absl::Status SweepMonitor::Steer() {
  Halving halving{.decided = true};
  if (stop_at_ && !decided_) {
    const double share = JudgedShare(trials_, *stop_at_);
    for (Trial& trial : trials_) {
      if (trial.job.state() != v1::Job::FAILED &&
          HasUnreadEvaluation(trial, share))
        RETURN_IF_ERROR(ReadEvaluations(trial));
    }
    halving = Halve(trials_, share);
    decided_ = halving.decided;
    for (const int i : halving.to_cancel) {
      display_.ShowLine(absl::StrCat(
          "Stopping job ", NameOf(trials_[i]),
          ", which is in the worse half at ", FormatShare(share),
          " of the steps: ",
          Describe(ScoreAt(trials_[i], share).value_or(JobScore()))));
      RETURN_IF_ERROR(Take(trials_[i], client_.Cancel(trials_[i].job.id())));
    }
  }
  for (const int i : halving.to_pause) RETURN_IF_ERROR(Pause(i));
  for (const int i : std::set(held_)) {
    Trial& trial = trials_[i];
    if (trial.job.state() == v1::Job::PAUSING ||
        std::ranges::count(halving.waiting, i) > 0)
      continue;
    held_.erase(i);
    if (trial.job.state() == v1::Job::PAUSED)
      RETURN_IF_ERROR(Take(trial, client_.Resume(trial.job.id())));
  }
  return absl::OkStatus();
}

absl::Status SweepMonitor::PauseAll() {
  // The queued jobs go first, so that none starts in the slots of another.
  for (const bool queued : {true, false}) {
    for (int i = 0; i < std::ssize(trials_); ++i) {
      if ((trials_[i].job.state() == v1::Job::QUEUED) == queued)
        RETURN_IF_ERROR(Pause(i));
    }
  }
  for (Trial& trial : trials_) {
    if (!IsAtRest(trial.job.state())) {
      RETURN_IF_ERROR(
          Take(trial, client_.Wait(trial.job.id(), /*until_paused=*/true)));
    }
  }
  return absl::OkStatus();
}

absl::Status SweepMonitor::Pause(int index) {
  Trial& trial = trials_[index];
  if (!IsWorking(trial.job.state()) && trial.job.state() != v1::Job::QUEUED)
    return absl::OkStatus();
  held_.insert(index);
  return Take(trial, client_.Pause(trial.job.id()));
}

absl::Status SweepMonitor::ReadEvaluations(Trial& trial) const {
  return client_.ReadMetrics(
      trial.job.id(), /*max_points=*/0,
      [&](const v1::StepMetrics& step) { trial.Add(step); });
}

absl::Status SweepMonitor::Take(Trial& trial,
                                const absl::StatusOr<v1::Job>& changed) {
  if (!absl::IsFailedPrecondition(changed.status())) {
    if (changed.ok()) Update(trial, *changed);
    return changed.status();
  }
  const v1::Job::State before = trial.job.state();
  ASSIGN_OR_RETURN(const v1::Job job, client_.Get(trial.job.id()));
  Update(trial, job);
  return job.state() == before ? changed.status() : absl::OkStatus();
}

void SweepMonitor::Update(Trial& trial, const v1::Job& job) {
  const bool moved = job.state() != trial.job.state();
  trial.job = job;
  if (!moved || (job.state() != v1::Job::RUNNING && !IsAtRest(job.state()) &&
                 job.message().empty()))
    return;
  const std::optional<JobScore> score =
      ScoreOf(job.spec(), FinalEvaluation(job.summary()));
  const std::string news = score ? Describe(*score) : job.message();
  display_.ShowLine(absl::StrCat("Job ", NameOf(trial), " is ",
                                 v1::Job::State_Name(job.state()),
                                 news.empty() ? "" : ": ", news));
}

void SweepMonitor::ShowProgress() {
  int running = 0, ended = 0;
  double done = 0;
  for (const Trial& trial : trials_) {
    const v1::Job& job = trial.job;
    running += HasRanks(job.state());
    ended += IsFinal(job.state());
    done += IsFinal(job.state())
                ? 1
                : 0.99 * job.step() / std::max<int64_t>(1, job.total_steps());
  }
  const std::pair<std::string, int> now(
      absl::StrCat(running, " running, ", std::ssize(trials_) - running - ended,
                   " waiting, ", ended, " ended; progress"),
      100 * done / std::ssize(trials_));
  if (std::exchange(shown_, now) != now)
    display_.ShowTask(now.first, now.second, 100);
}

absl::StatusOr<std::vector<Trial>> SweepMonitor::Rank() {
  for (Trial& trial : trials_) {
    const v1::Job& job = trial.job;
    trial.Conclude();
    const bool succeeded = job.state() == v1::Job::SUCCEEDED;
    if (job.state() == v1::Job::FAILED || (succeeded && trial.score)) continue;
    FinalTrainingLoss loss(job.step());
    const absl::Status read = client_.ReadMetrics(
        job.id(), /*max_points=*/0, [&](const v1::StepMetrics& step) {
          trial.Add(step);
          loss.Add(step);
        });
    // A job that has ended may have been deleted since.
    if (!absl::IsNotFound(read)) RETURN_IF_ERROR(read);
    trial.Conclude();
    if (succeeded) trial.score = loss.score();
    if (!stop_at_ || job.state() != v1::Job::CANCELLED) continue;
    if (auto judged = ScoreAt(trial, JudgedShare(trials_, *stop_at_)))
      trial.score = std::move(judged);
  }
  std::vector<Trial> ranked = trials_;
  SortByRank(ranked);
  return ranked;
}

}  // namespace traind
