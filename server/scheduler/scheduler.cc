#include "server/scheduler/scheduler.h"

#include <algorithm>
#include <iostream>
#include <numeric>
#include <utility>

#include "common/job_state.h"
#include "common/output_folder.h"
#include "common/proto_json.h"
#include "common/spec/spec.h"
#include "common/text.h"
#include "google/protobuf/util/time_util.h"

namespace traind {
namespace {

using google::protobuf::util::TimeUtil;
using v1::Job;

constexpr char kCoordinatorStopped[] = "the coordinator stopped during the job";

// A job may also fail or be cancelled in any state that is not final.
constexpr std::pair<Job::State, Job::State> kMoves[] = {
    {Job::QUEUED, Job::STARTING},      {Job::STARTING, Job::RUNNING},
    {Job::STARTING, Job::CANCELLING},  {Job::RUNNING, Job::CANCELLING},
    {Job::STARTING, Job::SUCCEEDED},   {Job::RUNNING, Job::SUCCEEDED},
    {Job::CANCELLING, Job::SUCCEEDED},
};

bool CanMove(Job::State from, Job::State to) {
  if (to == Job::FAILED || to == Job::CANCELLED) return !IsFinal(from);
  return std::ranges::count(kMoves, std::pair(from, to)) > 0;
}

// For errors that no caller is waiting for.
void LogIfError(const Job& job, const absl::Status& status) {
  if (status.ok()) return;
  std::cerr << Printable(absl::StrCat("Job ", job.id(), ": ", status.message()))
            << "\n";
}

v1::Failure FailureOf(const absl::Status& status) {
  v1::Failure failure;
  failure.set_cause(absl::IsInvalidArgument(status) ? v1::FAILURE_CAUSE_SPEC
                                                    : v1::FAILURE_CAUSE_RUN);
  failure.set_message(Printable(status.message()));
  return failure;
}

void WriteSummary(const Job& job, v1::Summary summary) {
  summary.set_steps(job.step());
  LogIfError(job, WriteFileAtomically(OutputFolder(job.output_dir()).summary(),
                                      ToJson(summary, /*indent=*/true) + "\n"));
}

// For a job that an earlier coordinator launched and never concluded. Another
// job may have had the folder since.
void WriteLateSummary(const Job& job, Job::State state) {
  const OutputFolder output(job.output_dir());
  const absl::StatusOr<File> lock = output.Lock();
  if (!lock.ok() || Exists(output.summary())) return;
  v1::Summary summary;
  summary.set_state(state);
  WriteSummary(job, summary);
}

int RanksOf(const Job& job) { return job.spec().resources().ranks(); }

absl::Status CheckFits(const Job& job, const Scheduler::Options& options) {
  v1::JobSpec spec = job.spec();
  RETURN_IF_ERROR(SettleResources(options.gpus, spec));
  if (RanksOf(job) <= options.slots) return absl::OkStatus();
  return BadSpec("resources.ranks: is ", RanksOf(job),
                 ", and the coordinator has ", options.slots, " slots");
}

}  // namespace

Scheduler::Scheduler(Options options, JobStore& store, Launcher& launcher)
    : options_(std::move(options)), store_(store), launcher_(launcher) {}

absl::Status Scheduler::Start(std::string address) {
  const std::lock_guard lock(mutex_);
  address_ = std::move(address);
  ASSIGN_OR_RETURN(std::vector<Job> jobs, store_.ListUnfinished());
  // Calls are served already, so this may hold jobs that `jobs` has too.
  queue_.clear();
  for (Job& job : jobs) {
    const absl::Status runnable = job.state() == Job::QUEUED
                                      ? CheckFits(job, options_)
                                      : Failure(kCoordinatorStopped);
    if (runnable.ok()) {
      queue_.push_back(std::move(job));
    } else if (job.state() == Job::CANCELLING) {
      WriteLateSummary(job, Job::CANCELLED);
      RETURN_IF_ERROR(Move(job, Job::CANCELLED, ""));
    } else {
      if (job.attempt() > 0) WriteLateSummary(job, Job::FAILED);
      job.set_failure_cause(FailureOf(runnable).cause());
      RETURN_IF_ERROR(Move(job, Job::FAILED, std::string(runnable.message())));
    }
  }
  thread_ = std::thread(&Scheduler::Run, this);
  return absl::OkStatus();
}

void Scheduler::Stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    for (Attempt& attempt : attempts_) attempt.kill_time = Clock::now();
  }
  changed_.notify_all();
  if (thread_.joinable()) thread_.join();
}

absl::StatusOr<Job> Scheduler::Submit(const v1::SubmitJobRequest& request) {
  const std::lock_guard lock(mutex_);
  if (!request.request_id().empty()) {
    absl::StatusOr<Job> earlier = store_.GetByRequest(request.request_id());
    if (!absl::IsNotFound(earlier.status())) return earlier;
  }
  Job job;
  *job.mutable_spec() = request.spec();
  RETURN_IF_ERROR(CompleteSpec(*job.mutable_spec()));
  RETURN_IF_ERROR(SettleResources(options_.gpus, *job.mutable_spec()));
  RETURN_IF_ERROR(CheckFits(job, options_));
  job.set_id(RandomHex(6));
  job.set_name(job.spec().name());
  job.set_state(Job::QUEUED);
  job.set_output_dir(request.output_dir().empty()
                         ? (options_.jobs_folder / job.id()).string()
                         : request.output_dir());
  if (!job.output_dir().starts_with('/')) {
    return BadSpec("output_dir: must be an absolute path");
  }
  RETURN_IF_ERROR(OutputFolder(job.output_dir()).CheckUsable());
  *job.mutable_create_time() = *job.mutable_update_time() =
      TimeUtil::GetCurrentTime();
  RETURN_IF_ERROR(store_.Insert(job, request.request_id()));
  queue_.push_back(job);
  changed_.notify_all();
  return job;
}

absl::StatusOr<Job> Scheduler::Cancel(const std::string& id) {
  const std::lock_guard lock(mutex_);
  changed_.notify_all();
  for (Attempt& attempt : attempts_) {
    if (attempt.job.id() != id || attempt.job.state() == Job::CANCELLING)
      continue;
    RETURN_IF_ERROR(Move(attempt.job, Job::CANCELLING, ""));
    attempt.gang->Terminate();
    if (!attempt.kill_time) attempt.kill_time = Clock::now() + options_.grace;
  }
  ASSIGN_OR_RETURN(Job job, store_.Get(id));
  if (job.state() == Job::CANCELLING || job.state() == Job::CANCELLED)
    return job;
  RETURN_IF_ERROR(Move(job, Job::CANCELLED, ""));
  std::erase_if(queue_, [&](const Job& queued) { return queued.id() == id; });
  return job;
}

absl::StatusOr<v1::RegisterResponse> Scheduler::Register(
    const std::string& token, const v1::RegisterRequest& request) {
  std::unique_lock lock(mutex_);
  ASSIGN_OR_RETURN(Attempt * attempt, FindAttempt(token, request.rank()));
  if (request.rank() == 0) {
    attempt->store_address = request.store_address();
    changed_.notify_all();
  }
  while (attempt->store_address.empty()) {
    changed_.wait(lock);
    ASSIGN_OR_RETURN(attempt, FindAttempt(token, request.rank()));
  }
  v1::RegisterResponse response;
  *response.mutable_spec() = attempt->job.spec();
  response.set_output_dir(attempt->job.output_dir());
  response.set_store_address(attempt->store_address);
  response.set_threads(std::max(1, options_.cores / options_.slots));
  if (response.spec().resources().device() == "cuda") {
    for (const int slot : attempt->slots)
      response.add_gpus(slot % options_.gpus);
  }
  return response;
}

absl::Status Scheduler::Report(const std::string& token,
                               const v1::ReportRequest& request) {
  const std::lock_guard lock(mutex_);
  ASSIGN_OR_RETURN(Attempt * attempt, FindAttempt(token, request.rank()));
  if (request.has_summary()) attempt->outcome.RecordSummary(request.summary());
  if (request.has_failure()) {
    attempt->outcome.RecordFailure(request.rank(), request.failure());
    React(*attempt);
  }
  Job& job = attempt->job;
  std::vector<v1::JobEvent> events;
  for (const v1::JobEvent& event : request.events()) {
    if (event.has_job()) return BadSpec("a rank cannot report a job's state");
    if (event.has_metrics()) job.set_step(event.metrics().step());
    if (event.has_total_steps()) job.set_total_steps(event.total_steps());
    events.push_back(event);
  }
  if (events.empty()) return absl::OkStatus();
  *job.mutable_update_time() = TimeUtil::GetCurrentTime();
  RETURN_IF_ERROR(store_.Update(job, std::move(events)));
  const bool began = job.state() == Job::STARTING && job.total_steps() > 0;
  return began ? Move(job, Job::RUNNING, "") : absl::OkStatus();
}

void Scheduler::Run() {
  std::unique_lock lock(mutex_);
  while (true) {
    Clock::time_point wake = Clock::now() + std::chrono::hours(1);
    for (auto next = attempts_.begin(); next != attempts_.end();) {
      Attempt& attempt = *next;
      if (attempt.outcome.all_exited()) {
        Conclude(attempt);
        next = attempts_.erase(next);
        changed_.notify_all();
        continue;
      }
      ++next;
      if (!attempt.kill_time) continue;
      if (*attempt.kill_time <= Clock::now()) {
        attempt.outcome.RecordKill();
        attempt.gang->Kill();
      } else {
        wake = std::min(wake, *attempt.kill_time);
      }
    }
    if (stopping_ && attempts_.empty()) return;
    if (!stopping_) LaunchWhatFits();
    changed_.wait_until(lock, wake);
  }
}

void Scheduler::LaunchWhatFits() {
  while (!queue_.empty()) {
    std::vector<int> slots = FreeSlots();
    const int ranks = RanksOf(queue_.front());
    if (std::ssize(slots) < ranks) return;
    slots.resize(ranks);
    Attempt& attempt =
        attempts_.emplace_back(Attempt{.job = queue_.front(),
                                       .token = RandomHex(32),
                                       .slots = std::move(slots),
                                       .outcome = Outcome(ranks)});
    queue_.pop_front();
    if (const absl::Status status = Launch(attempt); !status.ok()) {
      const v1::Failure failure = FailureOf(status);
      attempt.job.set_failure_cause(failure.cause());
      LogIfError(attempt.job,
                 Move(attempt.job, Job::FAILED, failure.message()));
      attempts_.pop_back();
    }
  }
}

absl::Status Scheduler::Launch(Attempt& attempt) {
  Job& job = attempt.job;
  const OutputFolder output(job.output_dir());
  ASSIGN_OR_RETURN(attempt.output_claim, output.Claim());
  job.set_attempt(job.attempt() + 1);
  GangRequest request{.coordinator = {address_, attempt.token}};
  for (int rank = 0; rank < RanksOf(job); ++rank) {
    request.logs.push_back(output.RankLog(job.attempt(), rank));
  }
  request.on_exit = [this, &attempt](int rank, ExitStatus exit) {
    const std::lock_guard lock(mutex_);
    attempt.outcome.RecordExit(rank, exit);
    React(attempt);
  };
  ASSIGN_OR_RETURN(attempt.gang, launcher_.Launch(std::move(request)));
  for (int rank = 0; rank < RanksOf(job); ++rank) {
    v1::Rank& entry = *job.add_ranks();
    entry.set_rank(rank);
    entry.set_pid(attempt.gang->Pid(rank));
  }
  // From here the attempt must last until its ranks have exited.
  if (const absl::Status stored = Move(job, Job::STARTING, ""); !stored.ok()) {
    attempt.outcome.RecordFailure(0, FailureOf(stored));
    attempt.kill_time = Clock::now();
    attempt.gang->Kill();
  }
  return absl::OkStatus();
}

// After news of a rank. A known cause ends the gang at once; after a lost peer
// the cause has a while to show itself.
void Scheduler::React(Attempt& attempt) {
  if (const std::optional<v1::Failure>& failure = attempt.outcome.failure()) {
    if (failure->cause() != v1::FAILURE_CAUSE_PEER) {
      attempt.kill_time = Clock::now();
    } else if (!attempt.kill_time) {
      attempt.kill_time = Clock::now() + options_.grace;
    }
  }
  changed_.notify_all();
}

void Scheduler::Conclude(Attempt& attempt) {
  Job& job = attempt.job;
  v1::Summary summary = attempt.outcome.summary().value_or(v1::Summary());
  std::string message;
  if (attempt.outcome.summary()) {
    summary.set_state(Job::SUCCEEDED);
    *job.mutable_summary() = summary;
  } else if (job.state() == Job::CANCELLING) {
    summary.set_state(Job::CANCELLED);
  } else {
    const v1::Failure failure = attempt.outcome.failure().value_or(FailureOf(
        Failure(stopping_ ? kCoordinatorStopped : "the ranks left no result")));
    summary.set_state(Job::FAILED);
    job.set_failure_cause(failure.cause());
    message = failure.message();
  }
  WriteSummary(job, summary);
  // Whoever sees the final state may use the folder at once.
  attempt.output_claim.reset();
  LogIfError(job, Move(job, summary.state(), message));
}

std::vector<int> Scheduler::FreeSlots() const {
  std::vector<int> slots(options_.slots);
  std::iota(slots.begin(), slots.end(), 0);
  for (const Attempt& attempt : attempts_) {
    for (const int slot : attempt.slots) std::erase(slots, slot);
  }
  return slots;
}

absl::StatusOr<Scheduler::Attempt*> Scheduler::FindAttempt(
    const std::string& token, int rank) {
  for (Attempt& attempt : attempts_) {
    if (!TokensEqual(token, attempt.token)) continue;
    if (rank < 0 || rank >= RanksOf(attempt.job)) {
      return BadSpec("the job has no rank ", rank);
    }
    return &attempt;
  }
  return absl::UnauthenticatedError("the token is of no running attempt");
}

// Changes `job` only if the store took the change.
absl::Status Scheduler::Move(Job& job, Job::State state, std::string message) {
  if (!CanMove(job.state(), state)) {
    return Failure("job ", job.id(), " is ", Job::State_Name(job.state()),
                   ", and cannot become ", Job::State_Name(state));
  }
  Job moved = job;
  moved.set_state(state);
  moved.set_message(std::move(message));
  *moved.mutable_update_time() = TimeUtil::GetCurrentTime();
  RETURN_IF_ERROR(store_.Update(moved));
  job = std::move(moved);
  return absl::OkStatus();
}

}  // namespace traind
