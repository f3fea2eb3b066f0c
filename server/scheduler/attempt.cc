#include "server/scheduler/attempt.h"

#include <algorithm>
#include <csignal>
#include <utility>
#include "common/spec/spec.h"
#include "server/scheduler/lifecycle.h"

namespace traind {
namespace {

// A rank first has to load LibTorch, perhaps from a cold disk.
constexpr absl::Duration kFirstContact = absl::Minutes(1);

}  // namespace

Attempt::Attempt(JobRecord record, std::unique_ptr<Gang> gang, absl::Time now)
    : record_(std::move(record)), gang_(std::move(gang)), progress_time_(now) {
  const absl::Duration wait =
      std::max(kFirstContact, DurationOf(timeouts().heartbeat()));
  ranks_.assign(notes().ranks_size(), {.heartbeat_due = now + wait});
}

void Attempt::Hear(const v1::ReportRequest& report, absl::Time now) {
  Rank& rank = ranks_[report.rank()];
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
  gang_->Terminate();
}

bool Attempt::Poll(absl::Time now) {
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    if (ranks_[rank].exited) continue;
    if (const std::optional<ExitStatus> exit = gang_->Exit(rank))
      NoteExit(rank, *exit);
  }
  if (std::ranges::all_of(ranks_, &Rank::exited)) return true;
  if (killed_) return false;

  LookForHang(now);
  const bool ending =
      notes().has_failure() || notes().stopped() || notes().has_summary();
  if (ending) kill_time_ = std::min(kill_time_, now + kGrace);
  // After a lost peer, the real cause has a while to show itself.
  if (notes().has_failure() &&
      notes().failure().cause() != v1::FAILURE_CAUSE_PEER)
    kill_time_ = now;
  if (now < kill_time_) return false;
  if (!ending)
    NoteFault(absl::StrCat("the ranks did not stop within timeouts.stop (",
                           timeouts().stop(), ")"));
  killed_ = true;
  gang_->Kill();
  return false;
}

void Attempt::NoteExit(int rank, ExitStatus exit) {
  ranks_[rank].exited = true;
  if (killed_ || notes().ranks(rank).finished()) return;
  const bool unknown = exit.code == Gang::kUnknownExit.code;
  const bool asked = !notes().requeue_reason().empty() ||
                     record_.job.state() == v1::Job::PAUSING;
  // Outside its training steps, a rank has nothing to save and just ends.
  if (exit.signal == SIGTERM || exit.signal == SIGINT || (unknown && asked)) {
    notes().set_stopped(true);
    gang_->Terminate();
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
  int laggard = -1;
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    if (ranks_[rank].exited) continue;
    if (now > ranks_[rank].heartbeat_due) {
      NoteFault(absl::StrCat("rank ", rank,
                             " sent no heartbeat within timeouts.heartbeat (",
                             timeouts().heartbeat(), ")"));
    }
    if (laggard < 0 || ranks_[rank].collectives < ranks_[laggard].collectives)
      laggard = rank;
  }
  if (now - progress_time_ > DurationOf(timeouts().progress())) {
    NoteFault(absl::StrCat("rank ", laggard,
                           " made no progress within timeouts.progress (",
                           timeouts().progress(), ")"));
  }
}

}  // namespace traind
