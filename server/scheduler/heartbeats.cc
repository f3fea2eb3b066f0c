#include "server/scheduler/heartbeats.h"

#include <algorithm>
#include <utility>

#include "common/base/sha256.h"
#include "common/net/endpoint.h"

namespace traind {

Heartbeats::Mailbox::Mailbox(Heartbeats& table, std::string job_id,
                             std::string token_digest, int ranks)
    : table_(table), job_id_(std::move(job_id)) {
  Entry entry{.job_id = job_id_, .token_digest = std::move(token_digest)};
  entry.progress.resize(ranks);
  entry.waiting_reports.resize(ranks);
  entry.news.heard.resize(ranks);
  entry.news.collectives.resize(ranks);
  const absl::MutexLock lock(table_.mutex_);
  table_.entries_[job_id_] = std::move(entry);
}

Heartbeats::Mailbox::~Mailbox() {
  const absl::MutexLock lock(table_.mutex_);
  table_.entries_.erase(job_id_);
}

Heartbeats::News Heartbeats::Mailbox::TakeNews(absl::Time now) {
  const absl::MutexLock lock(table_.mutex_);
  Entry& entry = table_.entries_.at(job_id_);
  News& pending = entry.news;
  News taken = pending;
  for (size_t rank = 0; rank < taken.heard.size(); ++rank) {
    if (entry.waiting_reports[rank] > 0) taken.heard[rank] = now;
  }
  std::ranges::fill(pending.heard, std::nullopt);
  pending.progressed.reset();
  return taken;
}

void Heartbeats::Mailbox::OrderStop() {
  const absl::MutexLock lock(table_.mutex_);
  table_.entries_.at(job_id_).orders.set_stop(true);
}

void Heartbeats::Mailbox::OrderExit() {
  const absl::MutexLock lock(table_.mutex_);
  table_.entries_.at(job_id_).orders.set_exit(true);
}

absl::StatusOr<v1::ReportResponse> Heartbeats::Hear(
    const std::string& token, const v1::ReportRequest& report, absl::Time now) {
  const std::string digest = Sha256::Of(token);
  const int rank = report.rank();
  const absl::MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(Entry * entry, Find(digest, rank));
  News& news = entry->news;
  news.heard[rank] = now;
  if (report.progress() != entry->progress[rank] ||
      report.collectives() != news.collectives[rank])
    news.progressed = now;
  entry->progress[rank] = report.progress();
  news.collectives[rank] = report.collectives();
  return entry->orders;
}

void Heartbeats::CountWaiting(const std::string& token, int rank, int change) {
  const std::string digest = Sha256::Of(token);
  const absl::MutexLock lock(mutex_);
  // The attempt may have ended meanwhile.
  if (const absl::StatusOr<Entry*> entry = Find(digest, rank); entry.ok())
    (*entry)->waiting_reports[rank] += change;
}

absl::StatusOr<std::string> Heartbeats::JobOf(const std::string& token,
                                              int rank) {
  const std::string digest = Sha256::Of(token);
  const absl::MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(const Entry* entry, Find(digest, rank));
  return entry->job_id;
}

absl::StatusOr<Heartbeats::Entry*> Heartbeats::Find(
    const std::string& token_digest, int rank) {
  for (auto& [id, entry] : entries_) {
    if (!TokensEqual(token_digest, entry.token_digest)) continue;
    if (rank < 0 || rank >= std::ssize(entry.progress))
      return BadSpec("the job has no rank ", rank);
    return &entry;
  }
  return absl::UnauthenticatedError("the token is of no running attempt");
}

}  // namespace traind
