// The scheduler's answers to users and ranks.

#include <algorithm>
#include <utility>
#include "absl/cleanup/cleanup.h"
#include "common/fs/disk.h"
#include "common/fs/folders.h"
#include "common/job/job_state.h"
#include "common/spec/choices.h"
#include "common/spec/resolved_spec.h"
#include "common/spec/spec.h"
#include "common/spec/spec_values.h"
#include "server/scheduler/disk_use.h"
#include "server/scheduler/folder_io.h"
#include "server/scheduler/job_log.h"
#include "server/scheduler/lifecycle.h"
#include "server/scheduler/resumption.h"
#include "server/scheduler/scheduler.h"

namespace traind {

namespace {

using v1::Job;

absl::Status CheckIsLatest(JobStore& store, const Job& job) {
  ASSIGN_OR_RETURN(const std::optional<JobRecord> last,
                   store.FindLatestIn(job.output_dir()));
  if (last->job.id() == job.id()) return absl::OkStatus();
  return Failure("job ", last->job.id(), " has taken over ", job.output_dir());
}

bool HasGivenSpec(const JobRecord& record, v1::JobSpec given) {
  v1::JobSpec present = GivenSpecOf(record);
  return CompleteSpec(present).ok() && CompleteSpec(given).ok() &&
         ValuesOfSpec(present) == ValuesOfSpec(given);
}

}  // namespace

absl::StatusOr<Job> Scheduler::Submit(const std::string& user,
                                      const v1::SubmitJobRequest& request) {
  if (request.spec().report().has_mlflow())
    RETURN_IF_ERROR(Annotate(options_.mlflow, "report.mlflow"));
  // It may list large folders, which must not hold up the others.
  absl::StatusOr<JobRecord> draft =
      DraftJob(machine_, options_.state, store_, user, request);
  const absl::MutexLock lock(mutex_);
  // From the end of this I/O until the job is stored, `mutex_` is held.
  absl::StatusOr<std::optional<JobRecord>> admitted;
  if (draft.ok()) {
    RunInFolder(draft->job.output_dir(), [&] {
      admitted = WatchingDisk([&] {
        return AdmitToFolder(machine_, store_, request.allow_changes(), *draft);
      });
    });
  }
  ASSIGN_OR_RETURN(const std::optional<JobRecord> earlier,
                   store_.FindByRequest(user, request.request_id()));
  if (earlier) return earlier->job;
  ASSIGN_OR_RETURN(JobRecord record, std::move(draft));
  RETURN_IF_ERROR(options_.policy.CheckPriority(record.job));
  RETURN_IF_ERROR(options_.policy.CheckRanks(record.job));
  RETURN_IF_ERROR(TakeTurn(record));
  record.notes.set_start_over(request.start_over());
  ASSIGN_OR_RETURN(std::optional<JobRecord> last, std::move(admitted));
  if (request.validate_only()) {
    record.job.clear_id();
    if (request.output_dir().empty()) record.job.clear_output_dir();
    return record.job;
  }
  // A folder's bytes count for the last job in it.
  if (last) CopyDiskUse(last->job, record.job);
  const bool had_bytes = last && CopyDiskUse(Job(), last->job);
  std::optional<Job> replaced;
  if (last && last->job.state() == Job::PAUSED) {
    RETURN_IF_ERROR(Move(last->job, Job::CANCELLED,
                         "job " + record.job.id() + " goes on in its folder"));
    ASSIGN_OR_RETURN(replaced, Save(*last));
  }
  const absl::StatusOr<JobRecord> stored =
      store_.Insert(std::move(record), request.request_id());
  if (stored.ok()) Track(*stored);
  // Until the new job is stored, retention finds the folder by the last one.
  if (stored.ok() && had_bytes && !replaced)
    LogIfError(last->job.id(), store_.Amend(*last));
  if (replaced) CloseIfAtRest(*replaced);
  RETURN_IF_ERROR(stored.status());
  return stored->job;
}

absl::Status Scheduler::TakeTurn(JobRecord& record) {
  if (queue_.size() >= options_.max_queue) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the queue is full, with ", queue_.size(), " jobs"));
  }
  record.notes.set_turn(++last_turn_);
  return absl::OkStatus();
}

absl::StatusOr<Job> Scheduler::Cancel(const std::string& id) {
  const absl::MutexLock lock(mutex_);
  return Halt(id, Job::CANCELLING, Job::CANCELLED);
}

absl::StatusOr<Job> Scheduler::Pause(const std::string& id) {
  const absl::MutexLock lock(mutex_);
  return Halt(id, Job::PAUSING, Job::PAUSED);
}

absl::StatusOr<Job> Scheduler::Halt(const std::string& id, Job::State passing,
                                    Job::State resting) {
  ASSIGN_OR_RETURN(JobRecord record, Load(id));
  const Job::State state = record.job.state();
  if (state == passing || state == resting) return record.job;
  RETURN_IF_ERROR(Move(record.job, HasRanks(state) ? passing : resting));
  ASSIGN_OR_RETURN(Job job, Save(std::move(record)));
  if (HasRanks(state)) attempts_.at(id).Stop(Now());
  CloseIfAtRest(job);
  return job;
}

absl::Status Scheduler::Change(const v1::JobSpec& given, JobRecord& record) {
  Job& job = record.job;
  if (job.state() == Job::CANCELLED) return absl::OkStatus();
  if (HasRanks(job.state())) {
    return Failure("job ", job.id(), " is ", Job::State_Name(job.state()),
                   "; pause it first to change its spec");
  }
  if (given.report().has_mlflow())
    RETURN_IF_ERROR(Annotate(options_.mlflow, "report.mlflow"));
  RETURN_IF_ERROR(CheckIsLatest(store_, job));
  const int earlier = job.changes_size();
  const int priority = job.spec().priority();
  absl::Status status;
  RunInFolder(job.output_dir(), [&] {
    status = WatchingDisk([&] {
      return ChangeSpec(machine_, options_.state, store_, given, record);
    });
  });
  RETURN_IF_ERROR(status);
  if (job.spec().priority() != priority)
    RETURN_IF_ERROR(options_.policy.CheckPriority(job));
  if (job.state() != Job::SUCCEEDED || job.changes_size() == earlier)
    return absl::OkStatus();
  // No other move leaves this state.
  job.set_state(Job::PAUSED);
  job.clear_summary();
  return absl::OkStatus();
}

absl::StatusOr<Job> Scheduler::Resume(const v1::ResumeJobRequest& request) {
  const std::string& id = request.id();
  const int ranks = request.ranks();
  const bool start_over = request.start_over();
  if (ranks < 0) return BadSpec("ranks: is negative");
  const absl::MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(JobRecord record, Load(id));
  Job& job = record.job;
  const int ranks_before = job.spec().resources().ranks();
  // A request that is sent again finds its change made.
  if (request.has_spec() && !HasGivenSpec(record, request.spec())) {
    RETURN_IF_ERROR(Change(request.spec(), record));
  } else if (request.has_spec() && job.state() == Job::SUCCEEDED &&
             !job.changes().empty()) {
    return job;
  }
  if (job.state() == Job::SUCCEEDED) {
    return Failure("job ", id,
                   " is SUCCEEDED; to train on, raise its length, as in "
                   "--set trainer.train_steps=",
                   2 * job.step());
  }
  const bool resized = ranks > 0 && ranks != job.spec().resources().ranks();
  RETURN_IF_ERROR(resized ? Resize(machine_, ranks, record)
                          : FitSpec(machine_, *job.mutable_spec()));
  RETURN_IF_ERROR(options_.policy.CheckRanks(job));
  const bool working = IsWorking(job.state());
  if (!working && job.state() != Job::QUEUED) {
    RETURN_IF_ERROR(Move(job, Job::QUEUED));
    RETURN_IF_ERROR(CheckIsLatest(store_, job));
    absl::Status progress;
    if (!start_over && !record.notes.start_over())
      RunInFolder(job.output_dir(), [&] { progress = CheckHasProgress(job); });
    RETURN_IF_ERROR(progress);
    RETURN_IF_ERROR(TakeTurn(record));
    record.notes.clear_failures_in_a_row();
    record.notes.clear_disruptions_in_a_row();
  }
  if (start_over && job.state() == Job::QUEUED)
    record.notes.set_start_over(true);
  const bool restart = working && resized;
  if (restart) {
    job.set_message(
        absl::StrCat("resizing to ", ranks, ranks == 1 ? " rank" : " ranks"));
    record.notes.mutable_attempt()->set_requeue_reason(job.message());
  }
  // The job's turn was for fewer slots, and gives it no right to those of
  // others.
  if (job.spec().resources().ranks() > ranks_before) queue_.DropPlace(id);
  ASSIGN_OR_RETURN(Job saved, Save(std::move(record)));
  if (restart) attempts_.at(id).Stop(Now());
  return saved;
}

absl::Status Scheduler::Delete(const std::string& id) {
  absl::ReleasableMutexLock lock(mutex_);
  ASSIGN_OR_RETURN(const JobRecord record, Load(id));
  const Job& job = record.job;
  if (!IsAtRest(job.state())) {
    const bool is_stopping =
        job.state() == Job::CANCELLING || job.state() == Job::PAUSING;
    return Failure("job ", id, " is ", Job::State_Name(job.state()),
                   is_stopping ? "; wait until its ranks have exited"
                               : "; cancel or pause it first");
  }
  RETURN_IF_ERROR(store_.Delete(id));
  // The folder of a deleted job stays for as long as a later job names it.
  std::vector<Path> folders = {job.output_dir()};
  folders.insert(folders.end(), record.notes.parent_folders().begin(),
                 record.notes.parent_folders().end());
  std::vector<Path> doomed;
  for (const Path& folder : folders) {
    absl::StatusOr<std::optional<Path>> discarded;
    RunInFolder(folder, [&] {
      discarded = DiscardIfUnused(options_.state, store_, job.owner(), folder);
    });
    RETURN_IF_ERROR(discarded.status());
    if (*discarded) doomed.push_back(**discarded);
  }
  lock.Release();
  std::ranges::for_each(doomed, RemoveAll);
  return absl::OkStatus();
}

Scheduler::Snapshot Scheduler::TakeSnapshot(int most_next) {
  const absl::MutexLock lock(mutex_);
  Snapshot snapshot{.slots = machine_.slots,
                    .queued = queue_.size(),
                    .attempts_ended = attempts_ended_};
  for (auto& [id, attempt] : attempts_) {
    const JobRecord& record = snapshot.active.emplace_back(attempt.record());
    snapshot.slots_used += record.notes.attempt().ranks_size();
    snapshot.queued -= IsWorking(record.job.state());
  }
  snapshot.next = queue_.ListWaiting(most_next, usage_);
  return snapshot;
}

void Scheduler::ExplainWait(Job& job) const {
  if (job.state() == Job::QUEUED)
    job.set_wait_reason(wait_reasons_.Explain(job));
}

absl::Status Scheduler::NoteDiskUse(const Job& measured) {
  const absl::MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(JobRecord record, Load(measured.id()));
  if (!HasRanks(record.job.state()) ||
      record.job.attempt() != measured.attempt() ||
      !CopyDiskUse(measured, record.job))
    return absl::OkStatus();
  return Save(std::move(record)).status();
}

absl::StatusOr<Job> Scheduler::TendFolder(
    const std::string& id, absl::FunctionRef<absl::Status(const Job&)> io) {
  const absl::MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(JobRecord record, Load(id));
  Job& job = record.job;
  if (HasRanks(job.state())) return job;
  ASSIGN_OR_RETURN(const std::optional<JobRecord> last,
                   store_.FindLatestIn(job.output_dir()));
  absl::Status status;
  if (last->job.id() == id) {
    RunInFolder(job.output_dir(), [&] {
      status = io(job);
      MeasureDiskUse(job);
    });
  } else {
    CopyDiskUse(Job(), job);
  }
  status.Update(store_.Amend(record));
  RETURN_IF_ERROR(status);
  return job;
}

bool Scheduler::AddLogLine(const std::string& id, const std::string& line) {
  const absl::MutexLock lock(mutex_);
  const auto attempt = attempts_.find(id);
  if (attempt == attempts_.end() ||
      IsBusy(attempt->second.record().job.output_dir()))
    return false;
  v1::JobEvent event;
  event.set_log(line);
  return Save(attempt->second.record(), {event}).ok();
}

absl::StatusOr<v1::RegisterResponse> Scheduler::Register(
    const std::string& token, const v1::RegisterRequest& request) {
  const absl::MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(Attempt * attempt, FindAttempt(token, request.rank()));
  if (request.rank() == 0) {
    JobRecord next = attempt->record();
    next.notes.mutable_attempt()->set_store_address(request.store_address());
    RETURN_IF_ERROR(Save(std::move(next)).status());
  }
  const Job& job = attempt->record().job;
  const v1::AttemptNotes& notes = attempt->record().notes.attempt();
  if (notes.store_address().empty())
    return absl::UnavailableError("rank 0 has yet to register");
  v1::RegisterResponse response;
  *response.mutable_spec() = job.spec();
  *response.mutable_given_spec() = GivenSpecOf(attempt->record());
  *response.mutable_changes() = job.changes();
  response.set_job_id(job.id());
  response.set_attempt(job.attempt());
  response.set_reported_step(job.step());
  response.set_checkpoint_step(job.checkpoint_step());
  response.set_start_over(attempt->record().notes.start_over());
  response.set_micro_batch_limit(attempt->record().notes.micro_batch_limit());
  response.set_ranks_per_node(notes.ranks_per_node());
  response.set_output_dir(job.output_dir());
  response.set_store_address(notes.store_address());
  response.set_threads(std::max(1, machine_.cores / machine_.slots));
  if (const auto rules = options_.state.ReadRules(job.owner()))
    *response.mutable_path_rules() = *rules;
  if (DeviceOf(job.spec()) == DeviceType::kCuda) {
    for (int rank = 0; rank < notes.ranks_size(); ++rank) {
      response.add_gpus(notes.ranks_per_node() > 0
                            ? rank % notes.ranks_per_node()
                            : notes.ranks(rank).slot() %
                                  std::max(1, machine_.gpus));
    }
  }
  return response;
}

absl::StatusOr<v1::ReportResponse> Scheduler::Report(
    const std::string& token, const v1::ReportRequest& request) {
  ASSIGN_OR_RETURN(v1::ReportResponse orders,
                   heartbeats_.Hear(token, request, Now()));
  if (request.events().empty() && !request.last()) return orders;
  heartbeats_.CountWaiting(token, request.rank(), +1);
  const absl::Cleanup stop_waiting = [&] {
    heartbeats_.CountWaiting(token, request.rank(), -1);
  };
  const absl::MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(Attempt * attempt, FindAttempt(token, request.rank()));
  JobRecord record = attempt->record();
  ASSIGN_OR_RETURN(const std::vector<v1::JobEvent> events,
                   ApplyReport(request, record));
  const v1::Failure failure = record.notes.attempt().failure();
  absl::Status saved = Save(std::move(record), events).status();
  // If the job has filled the disk, only its end makes room.
  if (!saved.ok() && request.has_failure())
    NoteFailure(*attempt->record().notes.mutable_attempt(), failure);
  RETURN_IF_ERROR(saved);
  // The rank was alive while it waited, and its orders may have changed.
  return heartbeats_.Hear(token, request, Now());
}

absl::StatusOr<Attempt*> Scheduler::FindAttempt(const std::string& token,
                                                int rank) {
  ASSIGN_OR_RETURN(const std::string id, heartbeats_.JobOf(token, rank));
  // This waits for the attempt's launch or its end, if either is under way.
  const absl::Status loaded = Load(id).status();
  // The token is valid at this point only if the attempt is in `attempts_`.
  RETURN_IF_ERROR(heartbeats_.JobOf(token, rank).status());
  RETURN_IF_ERROR(loaded);
  return &attempts_.at(id);
}

}  // namespace traind
