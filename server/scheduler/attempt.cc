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

Attempt::Attempt(JobRecord record, std::unique_ptr<Gang> gang,
                 std::unique_ptr<Heartbeats::Mailbox> mailbox, absl::Time now)
    : record_(std::move(record)),
      gang_(std::move(gang)),
      mailbox_(std::move(mailbox)),
      progress_time_(now) {
  ranks_.assign(notes().ranks_size(),
                {.heartbeat_due = FirstHeartbeatDue(now)});
}

absl::Time Attempt::FirstHeartbeatDue(absl::Time now) const {
  return now + std::max(kFirstContact, DurationOf(timeouts().heartbeat()));
}

void Attempt::ReadHeartbeats(absl::Time now) {
  const Heartbeats::News news = mailbox_->TakeNews(now);
  for (int index = 0; index < std::ssize(ranks_); ++index) {
    if (!news.heard[index]) continue;
    Rank& rank = ranks_[index];
    rank.heard = true;
    rank.heartbeat_due =
        *news.heard[index] + DurationOf(timeouts().heartbeat());
    rank.collectives = news.collectives[index];
  }
  if (news.progressed) progress_time_ = *news.progressed;
}

void Attempt::ExpectSilence(absl::Time now) {
  // An earlier heartbeat must not set the deadlines again.
  ReadHeartbeats(now);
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
  mailbox_->OrderStop();
  gang_->Terminate();
}

bool Attempt::Poll(absl::Time now) {
  ReadHeartbeats(now);
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    if (ranks_[rank].exited) continue;
    if (const std::optional<ExitStatus> exit = gang_->Exit(rank))
      NoteExit(rank, *exit);
  }
  if (!killed_) ActOn(gang_->Observe(), now);
  if (std::ranges::all_of(ranks_, &Rank::exited)) return true;
  if (killed_) return false;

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
  killed_ = true;
  mailbox_->OrderExit();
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
    notes().set_out_of_time(news.out_of_time);
    Stop(now);
  }
}

void Attempt::NoteExit(int rank, ExitStatus exit) {
  ranks_[rank].exited = true;
  if (killed_ || notes().ranks(rank).finished()) return;
  const bool unknown = exit.code == Gang::kUnknownExit.code;
  const bool asked = !notes().requeue_reason().empty() ||
                     record_.job.state() == v1::Job::PAUSING;
  if (gang_->RanOutOfMemory(rank)) {
    NoteMemoryKill(rank);
  } else if (exit.signal == SIGTERM || exit.signal == SIGINT ||
             (unknown && asked)) {
    // Outside its training steps, a rank has nothing to save and just ends.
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

void Attempt::NoteMemoryKill(int rank) {
  const std::string how = gang_->ExplainExit(rank);
  const std::string what = absl::StrCat(how, how.empty() ? "" : "; ", "rank ",
                                        rank, " was killed as memory ran out");
  const int rows = record_.notes.outline().micro_batch_size();
  // Before the first step, a micro-batch is not what takes the memory.
  if (record_.job.state() == v1::Job::STARTING || rows == 0) {
    NoteFault(what + " before the first step; see `trainctl plan`");
  } else if (rows == 1) {
    NoteFault(what +
              ", with one row at a time; try trainer.recompute, a paged "
              "optimizer or model.quantize, and see `trainctl plan`");
  } else {
    v1::Failure failure =
        FailureOf(Failure(what, ", with a micro-batch of ", rows,
                          " rows; restarting with ", rows / 2));
    failure.set_transient(true);
    failure.set_micro_batch_limit(rows / 2);
    NoteFailure(notes(), failure);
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
