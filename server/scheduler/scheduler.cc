#include "server/scheduler/scheduler.h"

#include <algorithm>
#include <chrono>
#include <iostream>
#include <numeric>
#include <utility>
#include "common/base/proto_json.h"
#include "common/base/sha256.h"
#include "common/base/text.h"
#include "common/job/job_state.h"
#include "common/job/manifest.h"
#include "common/job/output_folder.h"
#include "common/spec/choices.h"
#include "server/scheduler/lifecycle.h"

namespace traind {
namespace {

using v1::Job;

constexpr std::chrono::milliseconds kTick(50);

// A file server keeps a dead client's locks until its lease ends; for NFS that
// is 90 s.
constexpr absl::Duration kLongestLease = absl::Minutes(3);

std::string TrustOf(const Endpoint& endpoint) {
  return Sha256::Of(endpoint.server_name + "\n" + endpoint.ca_certificate);
}

// For errors that no caller is waiting for. They are tried again at each tick.
void LogIfError(const std::string& id, const absl::Status& status) {
  static thread_local absl::Status last;
  if (status.ok() || std::exchange(last, status) == status) return;
  std::cerr << Printable(absl::StrCat("Job ", id, ": ", status.message()))
            << "\n";
}

// The ranks are gone, and the caller holds the folder's lock.
absl::Status CloseFolder(const StateFolder& state, const Job& job) {
  RETURN_IF_ERROR(CheckMayWrite(state, job));
  const OutputFolder output(job.output_dir());
  RETURN_IF_ERROR(output.EndAttempts());
  v1::Summary summary = ReadSummary(output);
  if (summary.state() == Job::SUCCEEDED || !IsAtRest(job.state()))
    return absl::OkStatus();
  summary = job.summary();
  summary.set_state(job.state());
  summary.set_steps(job.step());
  summary.set_restarts(job.restarts());
  summary.set_job_id(job.id());
  return WriteFileAtomically(output.summary(),
                             ToJson(summary, /*indent=*/true) + "\n");
}

}  // namespace

std::function<absl::Time()> Scheduler::AwakeClock() {
  using Clock = std::chrono::steady_clock;
  return [last = Clock::now(), now = absl::UnixEpoch()]() mutable {
    const Clock::time_point before = std::exchange(last, Clock::now());
    return now += absl::FromChrono(
               std::min<Clock::duration>(last - before, 5 * kTick));
  };
}

Scheduler::Scheduler(Options options, JobStore& store, Launcher& launcher)
    : options_(std::move(options)), store_(store), launcher_(launcher) {}

absl::Status Scheduler::Recover() {
  const std::lock_guard lock(mutex_);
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
  const absl::Status allowed = CheckMayWrite(options_.state, record.job);
  absl::StatusOr<File> lock =
      allowed.ok() ? OutputFolder(record.job.output_dir()).Lock() : allowed;
  // The ranks may yet save. The next launch then meets the same error.
  if (!lock.ok()) notes.set_requeue_reason(Printable(lock.status().message()));
  const std::string id = record.job.id();
  Attempt& attempt =
      attempts_
          .try_emplace(id, std::move(record), std::move(gang), options_.now())
          .first->second;
  if (lock.ok()) attempt.lock() = *std::move(lock);
}

void Scheduler::Start(Endpoint endpoint) {
  const std::lock_guard lock(mutex_);
  endpoint_ = std::move(endpoint);
  for (auto& [id, attempt] : attempts_) {
    const JobRecord& record = attempt.record();
    const Job::State state = record.job.state();
    // The last coordinator may have stored the order, and not lived to give it.
    if (state == Job::PAUSING || state == Job::CANCELLING ||
        !record.notes.attempt().requeue_reason().empty()) {
      attempt.Stop(options_.now());
    }
    const v1::AttemptNotes& notes = record.notes.attempt();
    const bool moved = notes.coordinator_address() != endpoint_.address;
    if (moved || (!notes.coordinator_trust().empty() &&
                  notes.coordinator_trust() != TrustOf(endpoint_))) {
      attempt.ExpectSilence();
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
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    for (auto& [id, attempt] : attempts_) {
      if (launcher_.leaves_ranks()) break;
      LogIfError(id, Requeue(attempt, "the coordinator was stopped"));
      attempt.Stop(options_.now());
    }
  }
  changed_.notify_all();
  thread_.join();
  launcher_.Stop();
}

void Scheduler::Run() {
  std::unique_lock lock(mutex_);
  while (true) {
    ReapAttempts();
    if (stopping_ && (attempts_.empty() || launcher_.leaves_ranks())) return;
    if (!stopping_) FillSlots();
    const bool idle = attempts_.empty() && queue_.size() == 0;
    changed_.wait_for(lock, idle ? std::chrono::hours(1) : kTick);
  }
}

void Scheduler::ReapAttempts() {
  for (auto next = attempts_.begin(); next != attempts_.end();) {
    auto& [id, attempt] = *next;
    const bool over = attempt.Poll(options_.now());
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
  JobRecord record = attempt.record();
  // Rank 0 may not have lived to report its last checkpoint.
  const auto manifest =
      ReadNewestManifest(OutputFolder(record.job.output_dir()));
  if (attempt.lock() && manifest.ok() && *manifest)
    NoteCheckpoint(record, (*manifest)->step());
  ASSIGN_OR_RETURN(const absl::Duration wait, Conclude(record));
  if (record.job.state() != Job::SUCCEEDED) NoteInterruption(record);
  if (attempt.lock())
    LogIfError(record.job.id(), CloseFolder(options_.state, record.job));
  // Whoever sees the new state may use the folder at once.
  attempt.lock().reset();
  ASSIGN_OR_RETURN(record, store_.Update(std::move(record)));
  ++attempts_ended_[record.job.state()];
  Track(record, wait);
  return absl::OkStatus();
}

void Scheduler::FillSlots() {
  const std::vector<Queue::Entry> entitled =
      queue_.Entitled(machine_.slots);
  const auto waits = [&](const Queue::Entry& entry) {
    return !attempts_.contains(entry.id);
  };
  const auto first_waiting = std::ranges::find_if(entitled, waits);
  for (auto& [id, attempt] : attempts_) {
    if (first_waiting != entitled.end() &&
        std::ranges::count(entitled, id, &Queue::Entry::id) == 0) {
      LogIfError(id, Requeue(attempt, "preempted by job " + first_waiting->id));
    }
  }
  for (const Queue::Entry& entry : entitled) {
    if (!waits(entry) || options_.now() < entry.not_before) continue;
    std::vector<int> slots = FreeSlots();
    if (std::ssize(slots) < entry.ranks) continue;
    slots.resize(entry.ranks);
    LogIfError(entry.id, Launch(entry.id, slots));
  }
}

bool Scheduler::WaitsForStaleLock(const Job& job) const {
  return launcher_.leaves_ranks() && job.attempt() > 0 &&
         options_.now() < start_time_ + kLongestLease &&
         CheckMayWrite(options_.state, job).ok() &&
         absl::IsInvalidArgument(
             OutputFolder(job.output_dir()).Lock().status());
}

absl::Status Scheduler::Launch(const std::string& id,
                               const std::vector<int>& slots) {
  ASSIGN_OR_RETURN(JobRecord record, store_.Get(id));
  if (WaitsForStaleLock(record.job)) {
    Track(record, /*wait=*/absl::Seconds(5));
    return absl::OkStatus();
  }
  absl::StatusOr<Attempt> attempt = StartRanks(record, slots);
  if (!attempt.ok()) {
    RETURN_IF_ERROR(Fail(record.job, FailureOf(attempt.status())));
    return Save(std::move(record)).status();
  }
  // Ranks that a crash leaves unrecorded here exit at their first call.
  const JobRecord started =
      attempts_.emplace(id, *std::move(attempt)).first->second.record();
  absl::Status stored = Save(started).status();
  if (!stored.ok()) {
    attempts_.erase(id);
    Track(record, /*wait=*/absl::Minutes(1));
  }
  return stored;
}

absl::StatusOr<Attempt> Scheduler::StartRanks(JobRecord record,
                                              const std::vector<int>& slots) {
  Job& job = record.job;
  RETURN_IF_ERROR(FitSpec(machine_, *job.mutable_spec()));
  RETURN_IF_ERROR(CheckMayWrite(options_.state, job));
  const OutputFolder output(job.output_dir());
  RETURN_IF_ERROR(output.CheckUsable());
  ASSIGN_OR_RETURN(File lock, output.Lock());
  ASSIGN_OR_RETURN(const int number, output.BeginAttempt(job.attempt()));
  job.set_attempt(number);
  RETURN_IF_ERROR(Move(job, Job::STARTING));

  const v1::ResourcesSpec& resources = job.spec().resources();
  GangRequest request{
      .coordinator = endpoint_,
      .job_id = job.id(),
      .attempt = number,
      .output_dir = output.root(),
      .ranks = resources.ranks(),
      .ranks_per_node = RanksPerNode(machine_, resources),
      .on_gpus = DeviceOf(job.spec()) == DeviceType::kCuda};
  request.coordinator.token = RandomHex(32);
  ASSIGN_OR_RETURN(std::unique_ptr<Gang> gang, launcher_.Launch(request));
  v1::AttemptNotes& notes = *record.notes.mutable_attempt();
  notes.set_token_digest(Sha256::Of(request.coordinator.token));
  notes.set_gang(gang->Name());
  notes.set_ranks_per_node(request.ranks_per_node);
  notes.set_coordinator_address(endpoint_.address);
  notes.set_coordinator_trust(TrustOf(endpoint_));
  for (int rank = 0; rank < std::ssize(slots); ++rank) {
    notes.add_ranks()->set_slot(slots[rank]);
    v1::Rank& entry = *job.add_ranks();
    entry.set_rank(rank);
    entry.set_pid(gang->Pid(rank));
  }
  Attempt attempt(std::move(record), std::move(gang), options_.now());
  attempt.lock() = std::move(lock);
  return attempt;
}

absl::Status Scheduler::Requeue(Attempt& attempt, const std::string& reason) {
  if (attempt.leaving()) return absl::OkStatus();
  JobRecord record = attempt.record();
  record.notes.mutable_attempt()->set_requeue_reason(reason);
  record.job.set_message(reason + "; saving");
  RETURN_IF_ERROR(Save(std::move(record)).status());
  attempt.Stop(options_.now());
  return absl::OkStatus();
}

absl::StatusOr<JobRecord> Scheduler::Load(const std::string& id) {
  const auto attempt = attempts_.find(id);
  return attempt == attempts_.end() ? store_.Get(id) : attempt->second.record();
}

absl::StatusOr<Job> Scheduler::Save(JobRecord record,
                                    const std::vector<v1::JobEvent>& events) {
  ASSIGN_OR_RETURN(record, store_.Update(std::move(record), events));
  Track(record);
  const Job& job = record.job;
  if (const auto attempt = attempts_.find(job.id());
      attempt != attempts_.end()) {
    attempt->second.record() = record;
  } else if (IsAtRest(job.state()) && job.attempt() > 0 &&
             CheckMayWrite(options_.state, job).ok()) {
    const OutputFolder output(job.output_dir());
    if (!Exists(output.logs())) return job;
    const absl::StatusOr<File> lock = output.Lock();
    if (lock.ok()) LogIfError(job.id(), CloseFolder(options_.state, job));
  }
  return job;
}

void Scheduler::Track(const JobRecord& record, absl::Duration wait) {
  const Job& job = record.job;
  const Queue::Place place{job.spec().priority(), record.notes.turn()};
  if (job.state() == Job::QUEUED || IsWorking(job.state())) {
    // One that is too large for a machine that has shrunk fails at its launch.
    const int ranks =
        std::min(job.spec().resources().ranks(), machine_.slots);
    queue_.Put(place, {job.id(), ranks, options_.now() + wait});
  } else {
    queue_.Remove(place);
  }
  if (!HasRanks(job.state())) changed_.notify_all();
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
