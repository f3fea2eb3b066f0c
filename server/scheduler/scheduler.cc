// Implements the scheduler's own thread, which launches and reaps attempts.
// calls.cc has the answers to users and ranks.

#include "server/scheduler/scheduler.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "common/base/sha256.h"
#include "common/base/text.h"
#include "common/fs/disk.h"
#include "common/fs/folders.h"
#include "common/job/job_state.h"
#include "common/spec/choices.h"
#include "server/scheduler/folder_io.h"
#include "server/scheduler/job_log.h"
#include "server/scheduler/lifecycle.h"

namespace traind {
namespace {

using v1::Job;

// A file server keeps a dead client's locks until its lease ends; for NFS that
// is 90 s.
constexpr absl::Duration kLongestLease = absl::Minutes(3);
// A crash forgets at most this much of the users' usage.
constexpr absl::Duration kUsageInterval = absl::Minutes(1);

std::string TrustOf(const Endpoint& endpoint) {
  return Sha256::Of(endpoint.server_name + "\n" + endpoint.ca_certificate);
}

}  // namespace

Scheduler::Scheduler(Options options, JobStore& store, Launcher& launcher)
    : options_(std::move(options)), store_(store), launcher_(launcher) {}

absl::Status Scheduler::Recover() {
  const absl::MutexLock lock(mutex_);
  v1::Usage usage;
  RETURN_IF_ERROR(store_.ReadNote(usage));
  usage_ = Usage(std::move(usage));
  usage_.Advance(WallTime(), {});
  ASSIGN_OR_RETURN(const std::vector<std::string> ids, store_.ListUnfinished());
  for (const std::string& id : ids) {
    ASSIGN_OR_RETURN(JobRecord record, store_.Get(id));
    // Schema 1 had no turns.
    if (record.notes.turn() == 0) {
      record.notes.set_turn(last_turn_ + 1);
      ASSIGN_OR_RETURN(record, store_.Update(std::move(record)));
    }
    last_turn_ = std::max(last_turn_, record.notes.turn());
    Track(record);
    if (HasRanks(record.job.state())) Adopt(std::move(record));
  }
  return absl::OkStatus();
}

void Scheduler::Adopt(JobRecord record) {
  v1::AttemptNotes& notes = *record.notes.mutable_attempt();
  std::unique_ptr<Gang> gang = launcher_.Adopt(notes.gang());
  bool whole = !notes.ranks().empty();
  for (int rank = 0; rank < notes.ranks_size(); ++rank) {
    whole &= notes.ranks(rank).finished() || !gang->Exit(rank);
  }
  // A restart of the machine, or an orphan's own stop, is not the job's fault.
  if (!whole && notes.requeue_reason().empty()) {
    notes.set_requeue_reason("a rank ended while there was no coordinator");
  }
  absl::StatusOr<File> lock;
  RunInFolder(record.job.output_dir(),
              [&] { lock = LockFolder(options_.state, record.job); });
  // The ranks may yet save. The next launch then meets the same error.
  if (!lock.ok()) notes.set_requeue_reason(Printable(lock.status().message()));
  const std::string id = record.job.id();
  auto mailbox = std::make_unique<Heartbeats::Mailbox>(
      heartbeats_, id, notes.token_digest(), notes.ranks_size());
  Attempt attempt(std::move(record), std::move(gang), std::move(mailbox),
                  Now());
  if (lock.ok()) attempt.lock() = *std::move(lock);
  attempts_.emplace(id, std::move(attempt));
}

void Scheduler::Start(Endpoint endpoint) {
  const absl::MutexLock lock(mutex_);
  endpoint_ = std::move(endpoint);
  for (auto& [id, attempt] : attempts_) {
    const JobRecord& record = attempt.record();
    const Job::State state = record.job.state();
    // The last coordinator may have stored the order, and not lived to give it.
    if (state == Job::PAUSING || state == Job::CANCELLING ||
        !record.notes.attempt().requeue_reason().empty()) {
      attempt.Stop(Now());
    }
    const v1::AttemptNotes& notes = record.notes.attempt();
    const bool moved = notes.coordinator_address() != endpoint_.address;
    if (moved || (!notes.coordinator_trust().empty() &&
                  notes.coordinator_trust() != TrustOf(endpoint_))) {
      attempt.ExpectSilence(Now());
      LogIfError(
          id, Requeue(attempt, absl::StrCat("the coordinator's ",
                                            moved ? "address" : "certificate",
                                            " has changed")));
    }
  }
  launcher_.Start();
  thread_ = std::thread(&Scheduler::Run, this);
}

void Scheduler::Stop() {
  {
    const absl::MutexLock lock(mutex_);
    stopping_ = changed_ = true;
  }
  thread_.join();
  launcher_.Stop();
}

void Scheduler::Run() {
  const absl::MutexLock lock(mutex_);
  for (bool stopped = false;;) {
    clock_.Tick();
    changed_ = false;
    ChargeUsage();
    if (!attempts_.empty() && Now() > usage_stored_ + kUsageInterval)
      StoreUsage();
    // Stop leaves this to the thread, which may have been launching a job.
    if (stopping_ && !std::exchange(stopped, true) && !launcher_.leaves_ranks())
      RequeueAll();
    ReapAttempts();
    if (stopped && (attempts_.empty() || launcher_.leaves_ranks())) return;
    if (!stopping_) FillSlots();
    const bool idle = attempts_.empty() && queue_.size() == 0;
    mutex_.AwaitWithTimeout(absl::Condition(&changed_),
                            idle ? absl::Hours(1) : kTick);
  }
}

void Scheduler::ReapAttempts() {
  for (auto next = attempts_.begin(); next != attempts_.end();) {
    auto& [id, attempt] = *next;
    const bool over = attempt.Poll(Now());
    const absl::Status finished = over ? Finish(attempt) : ShowWait(attempt);
    LogIfError(id, finished);
    next = over && finished.ok() ? attempts_.erase(next) : std::next(next);
  }
}

absl::Status Scheduler::ShowWait(Attempt& attempt) {
  const Job& job = attempt.record().job;
  const std::string message =
      job.state() == Job::STARTING ? attempt.waiting() : "";
  if (attempt.leaving() || !IsWorking(job.state()) || job.message() == message)
    return absl::OkStatus();
  JobRecord record = attempt.record();
  record.job.set_message(message);
  return Save(std::move(record)).status();
}

absl::Status Scheduler::Finish(Attempt& attempt) {
  const std::string id = attempt.record().job.id();
  ASSIGN_OR_RETURN(JobRecord record, Load(id));
  absl::StatusOr<absl::Duration> wait;
  RunInFolder(record.job.output_dir(), [&] {
    wait =
        CloseAttempt(options_.state, options_.policy, record, attempt.lock());
  });
  RETURN_IF_ERROR(wait.status());
  ChargeUsage();
  StoreUsage();
  record.notes.set_holds_place(queue_.HoldsPlace(id));
  ASSIGN_OR_RETURN(record, store_.Update(std::move(record)));
  ++attempts_ended_[record.job.state()];
  Track(record, *wait);
  return absl::OkStatus();
}

void Scheduler::ChargeUsage() {
  usage_.Advance(WallTime(), SlotsInUse(/*only_started=*/true));
}

void Scheduler::StoreUsage() {
  usage_stored_ = Now();
  // The next write has all that this one would have had.
  store_.WriteNote(usage_.proto()).IgnoreError();
}

Queue::Choice Scheduler::Choose() {
  return queue_.Choose(machine_.slots, options_.policy, usage_);
}

void Scheduler::FillSlots() {
  const Queue::Choice choice = Choose();
  wait_reasons_.Publish(choice, SlotsInUse(), Now());
  Preempt(choice.entitled);
  for (const Queue::Entry& entry : choice.entitled) {
    if (attempts_.contains(entry.id) || Now() < entry.not_before) continue;
    std::vector<int> slots = FreeSlots();
    // The ranks of a preempted job keep their slots until they have saved.
    const int allowed =
        options_.policy.SlotsOf(entry.owner) - SlotsInUse()[entry.owner];
    if (std::ssize(slots) < entry.ranks || allowed < entry.ranks) continue;
    slots.resize(entry.ranks);
    LogIfError(entry.id, Launch(entry, slots));
  }
}

void Scheduler::Preempt(const std::vector<Queue::Entry>& entitled) {
  const auto waiting = std::ranges::find_if(
      entitled, [](const Queue::Entry& entry) { return !entry.has_ranks; });
  if (waiting == entitled.end()) return;
  std::set<std::string_view> kept;
  for (const Queue::Entry& entry : entitled) kept.insert(entry.id);
  for (auto& [id, attempt] : attempts_) {
    if (!kept.contains(id))
      LogIfError(id, Requeue(attempt, "preempted by job " + waiting->id));
  }
}

bool Scheduler::WaitsForStaleLock(const Job& job) const {
  return launcher_.leaves_ranks() && job.attempt() > 0 &&
         Now() < start_time_ + kLongestLease &&
         IsLockedByAnother(options_.state, job);
}

absl::Status Scheduler::Launch(const Queue::Entry& entry,
                               const std::vector<int>& slots) {
  absl::StatusOr<JobRecord> loaded = Load(entry.id);
  // While `mutex_` was released, the job may have been cancelled, resized or
  // overtaken.
  const auto is_same = [&](const Queue::Entry& now) {
    return now.id == entry.id && now.ranks == entry.ranks;
  };
  if (stopping_ || std::ranges::none_of(Choose().entitled, is_same))
    return absl::OkStatus();
  ASSIGN_OR_RETURN(JobRecord record, std::move(loaded));
  record.notes.set_holds_place(queue_.HoldsPlace(entry.id));
  const Path folder = record.job.output_dir();
  const Endpoint endpoint = endpoint_;
  std::optional<absl::StatusOr<Attempt>> launched;
  RunInFolder(folder, [&] {
    if (!WaitsForStaleLock(record.job))
      launched.emplace(StartRanks(record, endpoint, slots));
  });
  if (!launched) {
    Track(record, /*wait=*/absl::Seconds(5));
    return absl::OkStatus();
  }
  absl::StatusOr<Attempt>& attempt = *launched;
  if (!attempt.ok()) {
    ASSIGN_OR_RETURN(const absl::Duration wait,
                     FailLaunch(attempt.status(), record));
    ASSIGN_OR_RETURN(const Job failed, Save(record));
    Track(record, wait);
    CloseIfAtRest(failed);
    return absl::OkStatus();
  }
  // Ranks that a crash leaves unrecorded here exit at their next call.
  absl::StatusOr<JobRecord> stored = store_.Update(attempt->record());
  if (!stored.ok()) {
    // This kills the ranks and unlocks the folder.
    RunInFolder(folder, [&] { launched.reset(); });
    Track(record, /*wait=*/absl::Minutes(1));
    return stored.status();
  }
  Track(*stored);
  attempt->record() = *std::move(stored);
  attempts_.emplace(entry.id, *std::move(attempt));
  return absl::OkStatus();
}

absl::StatusOr<Attempt> Scheduler::StartRanks(JobRecord record,
                                              const Endpoint& endpoint,
                                              const std::vector<int>& slots) {
  Job& job = record.job;
  RETURN_IF_ERROR(FitSpec(machine_, *job.mutable_spec()));
  const bool is_first = job.attempt() == 0;
  ASSIGN_OR_RETURN(File lock, OpenAttempt(options_.state, record));
  if (is_first) NoteMlflowRun(record);
  RETURN_IF_ERROR(Move(job, Job::STARTING));

  const v1::ResourcesSpec& resources = job.spec().resources();
  GangRequest request{.coordinator = endpoint,
                      .job_id = job.id(),
                      .attempt = job.attempt(),
                      .output_dir = job.output_dir(),
                      .ranks = resources.ranks(),
                      .ranks_per_node = RanksPerNode(machine_, resources),
                      .on_gpus = DeviceOf(job.spec()) == DeviceType::kCuda};
  request.coordinator.token = RandomHex(32);
  v1::AttemptNotes& notes = *record.notes.mutable_attempt();
  notes.set_token_digest(Sha256::Of(request.coordinator.token));
  const int64_t launch_seconds = absl::ToUnixSeconds(WallTime());
  // The token must be valid before the first rank can call, because a rank
  // whose token is refused gives up.
  auto mailbox = std::make_unique<Heartbeats::Mailbox>(
      heartbeats_, job.id(), notes.token_digest(), slots.size());
  ASSIGN_OR_RETURN(std::unique_ptr<Gang> gang, launcher_.Launch(request));
  notes.set_gang(gang->Name());
  notes.set_start_seconds(launch_seconds);
  notes.set_ranks_per_node(request.ranks_per_node);
  notes.set_coordinator_address(endpoint.address);
  notes.set_coordinator_trust(TrustOf(endpoint));
  for (int rank = 0; rank < std::ssize(slots); ++rank) {
    notes.add_ranks()->set_slot(slots[rank]);
    v1::Rank& entry = *job.add_ranks();
    entry.set_rank(rank);
    entry.set_pid(gang->Pid(rank));
  }
  Attempt attempt(std::move(record), std::move(gang), std::move(mailbox),
                  Now());
  attempt.lock() = std::move(lock);
  return attempt;
}

absl::Status Scheduler::Requeue(Attempt& attempt, const std::string& reason) {
  if (attempt.leaving()) return absl::OkStatus();
  JobRecord record = attempt.record();
  record.notes.mutable_attempt()->set_requeue_reason(reason);
  record.job.set_message(reason + "; saving");
  RETURN_IF_ERROR(Save(std::move(record)).status());
  attempt.Stop(Now());
  return absl::OkStatus();
}

void Scheduler::RequeueAll() {
  for (auto& [id, attempt] : attempts_) {
    LogIfError(id, Requeue(attempt, "the coordinator was stopped"));
    attempt.Stop(Now());
  }
}

bool Scheduler::IsBusy(const Path& folder) const {
  return std::ranges::any_of(busy_folders_, [&](const Path& busy) {
    return IsUnder(folder, busy) || IsUnder(busy, folder);
  });
}

void Scheduler::AwaitIdle(const Path& folder) {
  const auto is_idle = [&] {
    mutex_.AssertReaderHeld();
    return !IsBusy(folder);
  };
  mutex_.Await(absl::Condition(&is_idle));
}

void Scheduler::RunInFolder(const Path& folder, absl::FunctionRef<void()> io) {
  AwaitIdle(folder);
  const auto mark = busy_folders_.insert(busy_folders_.end(), folder);
  mutex_.unlock();
  {
    const DiskWatch watch;
    io();
  }
  mutex_.lock();
  busy_folders_.erase(mark);
}

absl::StatusOr<JobRecord> Scheduler::Load(const std::string& id) {
  while (true) {
    const auto attempt = attempts_.find(id);
    ASSIGN_OR_RETURN(JobRecord record, attempt == attempts_.end()
                                           ? store_.Get(id)
                                           : attempt->second.record());
    if (!IsBusy(record.job.output_dir())) return record;
    AwaitIdle(record.job.output_dir());
  }
}

absl::StatusOr<Job> Scheduler::Save(JobRecord record,
                                    const std::vector<v1::JobEvent>& events) {
  record.notes.set_holds_place(queue_.HoldsPlace(record.job.id()));
  ASSIGN_OR_RETURN(record, store_.Update(std::move(record), events));
  Track(record);
  const auto attempt = attempts_.find(record.job.id());
  if (attempt != attempts_.end()) attempt->second.record() = record;
  return record.job;
}

void Scheduler::CloseIfAtRest(const Job& job) {
  if (!IsAtRest(job.state()) || job.attempt() == 0) return;
  RunInFolder(job.output_dir(), [&] { CloseIdleFolder(options_.state, job); });
}

void Scheduler::Track(const JobRecord& record, absl::Duration wait) {
  const Job& job = record.job;
  if (job.state() == Job::QUEUED || IsWorking(job.state())) {
    queue_.Put({
        .id = job.id(),
        .owner = job.owner(),
        .priority = options_.policy.PriorityOf(job),
        .turn = record.notes.turn(),
        // A job that is too large for a machine that has shrunk fails at its
        // launch.
        .ranks = std::min(job.spec().resources().ranks(), machine_.slots),
        .has_ranks = HasRanks(job.state()),
        .holds_place = record.notes.holds_place(),
        .not_before = Now() + wait,
    });
  } else {
    queue_.Remove(job.id());
  }
  if (!HasRanks(job.state())) changed_ = true;
}

SlotsByUser Scheduler::SlotsInUse(bool only_started) {
  SlotsByUser in_use;
  for (auto& [id, attempt] : attempts_) {
    const JobRecord& record = attempt.record();
    if (!only_started || attempt.waiting().empty())
      in_use[record.job.owner()] += record.notes.attempt().ranks_size();
  }
  return in_use;
}

std::vector<int> Scheduler::FreeSlots() {
  std::vector<int> slots(machine_.slots);
  std::iota(slots.begin(), slots.end(), 0);
  for (auto& [id, attempt] : attempts_) {
    for (const auto& rank : attempt.record().notes.attempt().ranks())
      std::erase(slots, rank.slot());
  }
  return slots;
}

}  // namespace traind
