#include "server/upkeep/housekeeper.h"

#include <algorithm>
#include <optional>

#include "absl/log/log.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "common/base/escape.h"
#include "common/base/text.h"
#include "common/job/job_state.h"
#include "server/scheduler/disk_use.h"
#include "server/scheduler/job_log.h"
#include "server/upkeep/caches.h"
#include "server/upkeep/old_checkpoints.h"

namespace traind {
namespace {

constexpr absl::Duration kTick = absl::Seconds(1);
constexpr absl::Duration kMeasureInterval = absl::Minutes(1);
constexpr absl::Duration kSweepInterval = absl::Minutes(5);
// Commands that run beside the coordinator share its caches, and the clocks of
// a cluster's machines differ.
constexpr absl::Duration kCacheGrace = absl::Hours(1);

// Is a job's checkpoints or an entry of a cache.
struct Candidate {
  absl::Time time;
  const JobStore::Holding* holding = nullptr;
  const CacheEntry* entry = nullptr;
};

// Returns the time since which a live job may have used objects that it has
// pinned, or `latest` if that is earlier.
absl::StatusOr<absl::Time> PinnedSince(JobStore& store, absl::Time latest) {
  ASSIGN_OR_RETURN(const std::vector<std::string> ids, store.ListUnfinished());
  for (const std::string& id : ids) {
    const absl::StatusOr<JobRecord> record = store.Get(id);
    if (absl::IsNotFound(record.status())) continue;
    RETURN_IF_ERROR(record.status());
    const v1::Job& job = record->job;
    const bool may_read_buckets =
        !job.spec().replay().from().empty() ||
        absl::StrContains(job.spec().SerializeAsString(), "s3://");
    if (job.attempt() == 0 || !may_read_buckets) continue;
    // The list has the oldest job first.
    return std::min(latest, absl::FromUnixSeconds(job.create_time().seconds()) -
                                kCacheGrace);
  }
  return latest;
}

}  // namespace

absl::StatusOr<Retention> Retention::Parse(const std::string& age,
                                           const std::string& size) {
  Retention retention;
  if (!age.empty()) {
    // Abseil knows no days.
    const bool in_days = age.ends_with('d');
    if (!absl::ParseDuration(
            in_days ? absl::StrCat(absl::StripSuffix(age, "d"), "h") : age,
            &retention.age) ||
        retention.age < absl::ZeroDuration() ||
        (in_days && age.find_first_not_of("0123456789.") != age.size() - 1))
      return BadSpec("--retention-age: expected a time such as 30d or 12h");
    if (in_days) retention.age *= 24;
  }
  if (!size.empty()) {
    const std::optional<int64_t> bytes = ParseBytes(size);
    if (!bytes) return BadSpec("--retention-size: expected a size such as 2TB");
    retention.bytes = *bytes;
  }
  return retention;
}

Housekeeper::~Housekeeper() {
  stop_.Notify();
  if (thread_.joinable()) thread_.join();
}

void Housekeeper::Start() { thread_ = std::thread(&Housekeeper::Run, this); }

void Housekeeper::Run() {
  absl::Time due = absl::InfinitePast();
  std::map<v1::Job::State, int64_t> ended;
  do {
    MeasureRunningJobs(absl::Now());
    const auto ended_before =
        std::exchange(ended, scheduler_.TakeSnapshot(0).attempts_ended);
    const bool one_ended = ended != ended_before;
    if (absl::Now() < due && !(one_ended && options_.retention.has_limit()))
      continue;
    if (const absl::Status status = Sweep(absl::Now()); !status.ok())
      LOG(ERROR) << EscapeLine(status.message());
    due = options_.retention.has_limit() ? absl::Now() + kSweepInterval
                                         : absl::InfiniteFuture();
  } while (!stop_.WaitForNotificationWithTimeout(kTick));
}

void Housekeeper::MeasureRunningJobs(absl::Time now) {
  auto earlier = std::exchange(measured_, {});
  Scheduler::Snapshot snapshot = scheduler_.TakeSnapshot(0);
  for (JobRecord& record : snapshot.active) {
    v1::Job& job = record.job;
    if (const auto last = earlier.find(job.id());
        last != earlier.end() && last->second.first == job.checkpoint_step() &&
        now < last->second.second + kMeasureInterval) {
      measured_.insert(*last);
      continue;
    }
    measured_[job.id()] = {job.checkpoint_step(), now};
    MeasureDiskUse(job);
    LogIfError(job.id(), scheduler_.NoteDiskUse(job));
  }
}

absl::Status Housekeeper::Sweep(absl::Time now) {
  ASSIGN_OR_RETURN(std::vector<JobStore::Holding> holdings,
                   store_.ListHoldings());
  int64_t total = 0;
  std::vector<Candidate> candidates;
  for (JobStore::Holding& holding : holdings) {
    if (stop_.HasBeenNotified()) return absl::OkStatus();
    if (holding.checkpoint_bytes < 0)
      holding.checkpoint_bytes = Tend(holding, /*remove=*/false);
    total += holding.checkpoint_bytes;
    const auto exhausted = exhausted_.find(holding.id);
    if (holding.is_final && (exhausted == exhausted_.end() ||
                             exhausted->second != holding.update_time))
      candidates.push_back({.time = holding.update_time, .holding = &holding});
  }
  const Retention& retention = options_.retention;
  if (!retention.has_limit()) return absl::OkStatus();

  std::vector<CacheEntry> entries;
  for (const Path& home : options_.cache_homes)
    std::ranges::move(ListCacheEntries(home), std::back_inserter(entries));
  const absl::Time in_use_since = InUseSince(now);
  ASSIGN_OR_RETURN(const absl::Time pinned_since,
                   PinnedSince(store_, in_use_since));
  for (const CacheEntry& entry : entries) {
    total += entry.bytes;
    if (entry.last_use < (entry.is_download ? pinned_since : in_use_since))
      candidates.push_back({.time = entry.last_use, .entry = &entry});
  }

  std::ranges::stable_sort(candidates, {}, &Candidate::time);
  const int64_t before = total;
  for (const auto& [time, holding, entry] : candidates) {
    if (total <= retention.bytes && now - time < retention.age) break;
    if (stop_.HasBeenNotified()) break;
    if (holding != nullptr) {
      total += Tend(*holding, /*remove=*/true) - holding->checkpoint_bytes;
    } else if (RemoveCacheEntry(*entry)) {
      total -= entry->bytes;
    }
  }
  if (total < before) {
    LOG(WARNING) << "Retention removed " << FormatBytes(before - total)
                 << " of old checkpoints and caches";
  }
  const bool is_over = total > retention.bytes;
  if (is_over && !was_over_size_) {
    LOG(WARNING) << "Checkpoints and caches take " << FormatBytes(total)
                 << ", which is above --retention-size, and all are needed";
  }
  was_over_size_ = is_over;
  return absl::OkStatus();
}

int64_t Housekeeper::Tend(const JobStore::Holding& holding, bool remove) {
  const absl::StatusOr<v1::Job> tended =
      scheduler_.TendFolder(holding.id, [&](const v1::Job& job) {
        // The job may have been resumed since it was listed.
        if (!remove || !IsFinal(job.state()) ||
            absl::FromUnixSeconds(job.update_time().seconds()) !=
                holding.update_time)
          return absl::OkStatus();
        const absl::StatusOr<bool> exhausted =
            RemoveOldCheckpoints(options_.state, store_, job);
        if (exhausted.value_or(false))
          exhausted_[job.id()] = holding.update_time;
        return exhausted.status();
      });
  if (!tended.ok()) {
    if (!absl::IsNotFound(tended.status()))
      LogIfError(holding.id, tended.status());
    return std::max<int64_t>(0, holding.checkpoint_bytes);
  }
  if (tended->checkpoint_bytes() == 0) exhausted_.erase(holding.id);
  return tended->checkpoint_bytes();
}

absl::Time Housekeeper::InUseSince(absl::Time now) {
  const Scheduler::Snapshot snapshot = scheduler_.TakeSnapshot(0);
  for (const JobRecord& record : snapshot.active) {
    now = std::min(
        now, absl::FromUnixSeconds(record.notes.attempt().start_seconds()));
  }
  return now - kCacheGrace;
}

}  // namespace traind
