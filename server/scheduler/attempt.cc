#include "server/scheduler/attempt.h"

#include <algorithm>
#include <csignal>
#include <utility>
#include "common/base/text.h"
#include "common/spec/spec.h"
#include "server/scheduler/lifecycle.h"

namespace traind {
namespace {

// A rank first has to load LibTorch, perhaps from a cold disk.
constexpr absl::Duration kFirstContact = absl::Minutes(1);

}  // namespace

Attempt::Attempt(JobRecord record, std::unique_ptr<Gang> gang, absl::Time now)
    : record_(std::move(record)), gang_(std::move(gang)), progress_time_(now) {
  ranks_.assign(notes().ranks_size(),
                {.heartbeat_due = FirstHeartbeatDue(now)});
}

absl::Time Attempt::FirstHeartbeatDue(absl::Time now) const {
  return now + std::max(kFirstContact, DurationOf(timeouts().heartbeat()));
}

void Attempt::Hear(const v1::ReportRequest& report, absl::Time now) {
  Rank& rank = ranks_[report.rank()];
  rank.heard = true;
  rank.heartbeat_due = now + DurationOf(timeouts().heartbeat());
  if (report.progress() != rank.progress ||
      report.collectives() != rank.collectives)
    progress_time_ = now;
  rank.progress = report.progress();
  rank.collectives = report.collectives();
}

void Attempt::ExpectSilence() {
  for (Rank& rank : ranks_) rank.heartbeat_due = absl::InfiniteFuture();
  progress_time_ = absl::InfiniteFuture();
}

void Attempt::Stop(absl::Time now) {
  absl::Duration limit = DurationOf(timeouts().stop());
  if (record_.job.state() == v1::Job::CANCELLING)
    limit = std::min(limit, kGrace);
  kill_time_ = std::min(kill_time_, now + limit);
  Terminate();
}

void Attempt::Terminate() {
  orders_.set_stop(true);
  gang_->Terminate();
}

bool Attempt::Poll(absl::Time now) {
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    if (ranks_[rank].exited) continue;
    if (const std::optional<ExitStatus> exit = gang_->Exit(rank))
      NoteExit(rank, *exit);
  }
  if (!killed()) ActOn(gang_->Observe(), now);
  if (std::ranges::all_of(ranks_, &Rank::exited)) return true;
  if (killed()) return false;

  LookForHang(now);
  const bool ending =
      notes().has_failure() || notes().stopped() || notes().has_summary();
  if (ending) kill_time_ = std::min(kill_time_, now + kGrace);
  // After a lost peer, the real cause has a while to show itself.
  if (HasBroken(notes())) kill_time_ = now;
  if (now < kill_time_) return false;
  if (!ending)
    NoteFault(absl::StrCat("the ranks did not stop within timeouts.stop (",
                           timeouts().stop(), ")"));
  orders_.set_exit(true);
  gang_->Kill();
  return false;
}

void Attempt::ActOn(const Gang::News& news, absl::Time now) {
  waiting_ = Printable(news.waiting);
  // The launcher has its own deadline for the start.
  if (!waiting_.empty() && !leaving()) {
    progress_time_ = now;
    for (Rank& rank : ranks_) {
      if (!rank.heard) rank.heartbeat_due = FirstHeartbeatDue(now);
    }
  }
  if (!news.failure.ok()) {
    v1::Failure failure = FailureOf(Failure(news.failure.message()));
    failure.set_transient(absl::IsUnavailable(news.failure));
    NoteFailure(notes(), failure);
  }
  if (!news.disruption.empty() && notes().requeue_reason().empty() &&
      !HasBroken(notes())) {
    notes().set_requeue_reason(Printable(news.disruption));
    notes().set_disrupted(true);
    Stop(now);
  }
}

void Attempt::NoteExit(int rank, ExitStatus exit) {
  ranks_[rank].exited = true;
  if (killed() || notes().ranks(rank).finished()) return;
  const bool unknown = exit.code == Gang::kUnknownExit.code;
  const bool asked = !notes().requeue_reason().empty() ||
                     record_.job.state() == v1::Job::PAUSING;
  // Outside its training steps, a rank has nothing to save and just ends.
  if (exit.signal == SIGTERM || exit.signal == SIGINT || (unknown && asked)) {
    notes().set_stopped(true);
    Terminate();
  } else if (const std::string how = gang_->ExplainExit(rank); !how.empty()) {
    NoteFault(absl::StrCat("rank ", rank, " ended, as ", how));
  } else if (unknown) {
    NoteFault(absl::StrCat("rank ", rank, " died; see `trainctl logs`"));
  } else {
    NoteFault(absl::StrCat("rank ", rank, " ", exit.Describe(),
                           exit.signal == SIGKILL
                               ? ", as happens when memory runs out"
                               : "; its log is in the output folder"));
  }
}

void Attempt::NoteFault(const std::string& message) {
  v1::Failure failure = FailureOf(Failure(message));
  failure.set_transient(true);
  NoteFailure(notes(), failure);
}

void Attempt::LookForHang(absl::Time now) {
  // The ranks that have reached the fewest collectives.
  std::vector<int> laggards;
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    if (ranks_[rank].exited) continue;
    if (now > ranks_[rank].heartbeat_due) {
      NoteFault(absl::StrCat("rank ", rank,
                             " sent no heartbeat within timeouts.heartbeat (",
                             timeouts().heartbeat(), ")"));
    }
    if (!laggards.empty()) {
      const int64_t fewest = ranks_[laggards[0]].collectives;
      if (ranks_[rank].collectives > fewest) continue;
      if (ranks_[rank].collectives < fewest) laggards.clear();
    }
    laggards.push_back(rank);
  }
  if (now - progress_time_ > DurationOf(timeouts().progress())) {
    const std::string who =
        laggards.size() == 1 ? absl::StrCat("rank ", laggards[0]) : "the ranks";
    NoteFault(absl::StrCat(who, " made no progress within timeouts.progress (",
                           timeouts().progress(), ")"));
  }
}

}  // namespace traind
