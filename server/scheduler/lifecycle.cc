#include "server/scheduler/lifecycle.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include "common/base/text.h"
#include "common/fs/disk.h"
#include "common/job/eval_loss.h"
#include "common/job/job_state.h"

namespace traind {
namespace {

using v1::Job;

// For each attempt. The ranks' own logs have the rest.
constexpr int64_t kMaxLogEvents = 10'000;
constexpr int kMaxInterruptions = 20;

bool CanMove(Job::State from, Job::State to) {
  const bool working = IsWorking(from);
  switch (to) {
    case Job::QUEUED:
      return working || from == Job::PAUSED || from == Job::FAILED;
    case Job::STARTING:
      return from == Job::QUEUED;
    case Job::RUNNING:
      return from == Job::STARTING;
    case Job::PAUSING:
      return working;
    case Job::PAUSED:
      return from == Job::QUEUED || from == Job::PAUSING;
    case Job::CANCELLING:
      return working || from == Job::PAUSING;
    case Job::SUCCEEDED:
      return HasRanks(from);
    default:
      return !IsFinal(from);
  }
}

void ApplyStep(const v1::StepMetrics& step, JobRecord& record) {
  const double average = record.notes.step_seconds();
  record.notes.set_step_seconds(
      std::lerp(average, step.step_seconds(), average > 0 ? 0.1 : 1));
  Job& job = record.job;
  job.set_step(step.step());
  job.set_loss(step.loss());
  NoteEvalLoss(step, record.notes.outline().eval(), job);
  job.set_eta_seconds(std::max<int64_t>(0, job.total_steps() - job.step()) *
                      record.notes.step_seconds());
}

absl::Status ApplyProgress(const v1::JobEvent& event, JobRecord& record) {
  Job& job = record.job;
  switch (event.kind_case()) {
    case v1::JobEvent::kMetrics:
      ApplyStep(event.metrics(), record);
      return absl::OkStatus();
    case v1::JobEvent::kResumed:
      job.set_step(event.resumed().step());
      if (job.step() == 0) job.clear_eval_loss();
      job.set_checkpoint_step(event.resumed().checkpoint_step());
      return absl::OkStatus();
    case v1::JobEvent::kCheckpointStep:
      NoteCheckpoint(record, event.checkpoint_step());
      return absl::OkStatus();
    case v1::JobEvent::kOutline: {
      v1::Outline outline = event.outline();
      if (outline.profile().empty())
        *outline.mutable_profile() = record.notes.outline().profile();
      *record.notes.mutable_outline() = std::move(outline);
      return absl::OkStatus();
    }
    case v1::JobEvent::kTaskProgress:
      return absl::OkStatus();
    case v1::JobEvent::kTotalSteps:
      job.set_total_steps(event.total_steps());
      record.notes.clear_start_over();
      return job.state() == Job::STARTING
                 ? Move(job, Job::RUNNING, job.message())
                 : absl::OkStatus();
    default:
      return BadSpec("events: a rank cannot report a job's state");
  }
}

std::string Outlook(const Job& job) {
  return job.checkpoint_step() == 0
             ? "it will start from the beginning"
             : absl::StrCat("it will go on after step ", job.checkpoint_step());
}

std::string TroubleOf(const v1::AttemptNotes& attempt) {
  return HasBroken(attempt) ? attempt.failure().message() + "; " : "";
}

// None at first, as most faults are single ones; then 2 s, 4 s, and so on.
absl::Duration BackOff(int failures) {
  if (failures == 1) return absl::ZeroDuration();
  return std::min(absl::Seconds(1 << std::min(failures - 1, 20)),
                  absl::Minutes(5));
}

absl::StatusOr<absl::Duration> Restart(v1::Failure failure, JobRecord& record) {
  Job& job = record.job;
  const int failures = record.notes.failures_in_a_row() + 1;
  const int allowed = job.spec().max_restarts();
  if (failures > allowed) {
    absl::StrAppend(failure.mutable_message(), "; max_restarts (", allowed,
                    ") is used up");
    RETURN_IF_ERROR(Fail(job, failure));
    return absl::ZeroDuration();
  }
  record.notes.set_failures_in_a_row(failures);
  job.set_restarts(job.restarts() + 1);
  job.set_last_failure(failure.message());
  RETURN_IF_ERROR(Move(
      job, Job::QUEUED,
      absl::StrCat(failure.message(), "; restart ", failures, " of ", allowed,
                   failures > 1
                       ? " in " + absl::FormatDuration(BackOff(failures))
                       : "")));
  return BackOff(failures);
}

// Queues a job again whose ranks were told to stop, unless a cluster has taken
// them away too often.
absl::StatusOr<absl::Duration> QueueAgain(const v1::AttemptNotes& attempt,
                                          int max_evictions,
                                          JobRecord& record) {
  Job& job = record.job;
  const std::string& reason = attempt.requeue_reason();
  // The job may be the cause, as when it presses on its node's memory.
  const int count = record.notes.disruptions_in_a_row() + 1;
  if (attempt.disrupted() && count > max_evictions) {
    RETURN_IF_ERROR(Fail(
        job, FailureOf(Failure(reason, "; the coordinator's --max-evictions (",
                               max_evictions,
                               ") is used up without a new checkpoint"))));
    return absl::ZeroDuration();
  }
  RETURN_IF_ERROR(
      Move(job, Job::QUEUED,
           absl::StrCat(reason, "; ", TroubleOf(attempt), Outlook(job))));
  if (!attempt.disrupted()) return absl::ZeroDuration();
  record.notes.set_disruptions_in_a_row(count);
  if (!attempt.out_of_time()) job.set_last_failure(reason);
  return BackOff(count);
}

}  // namespace

absl::Status Move(Job& job, Job::State state, std::string message) {
  if (!CanMove(job.state(), state)) {
    return Failure("job ", job.id(), " is ", Job::State_Name(job.state()),
                   ", and cannot become ", Job::State_Name(state));
  }
  job.set_state(state);
  job.set_message(std::move(message));
  job.clear_failure_cause();
  if (!HasRanks(state)) job.clear_eta_seconds();
  if (state == Job::QUEUED || state == Job::PAUSED) job.clear_ranks();
  return absl::OkStatus();
}

absl::Status Fail(Job& job, const v1::Failure& failure) {
  RETURN_IF_ERROR(Move(job, Job::FAILED, failure.message()));
  job.set_failure_cause(failure.cause());
  job.set_last_failure(failure.message());
  return absl::OkStatus();
}

v1::Failure FailureOf(const absl::Status& status) {
  v1::Failure failure;
  failure.set_cause(absl::IsInvalidArgument(status) ? v1::FAILURE_CAUSE_SPEC
                                                    : v1::FAILURE_CAUSE_RUN);
  failure.set_message(Printable(status.message()));
  return failure;
}

void NoteFailure(v1::AttemptNotes& attempt, const v1::Failure& failure) {
  if (!attempt.has_failure() ||
      (attempt.failure().cause() == v1::FAILURE_CAUSE_PEER &&
       failure.cause() != v1::FAILURE_CAUSE_PEER)) {
    *attempt.mutable_failure() = failure;
  }
}

bool HasBroken(const v1::AttemptNotes& attempt) {
  return attempt.has_failure() &&
         attempt.failure().cause() != v1::FAILURE_CAUSE_PEER;
}

void NoteCheckpoint(JobRecord& record, int64_t step) {
  if (step > record.job.checkpoint_step()) {
    record.notes.clear_failures_in_a_row();
    record.notes.clear_disruptions_in_a_row();
  }
  record.job.set_checkpoint_step(step);
}

absl::StatusOr<std::vector<v1::JobEvent>> ApplyReport(
    const v1::ReportRequest& report, JobRecord& record) {
  v1::AttemptNotes& attempt = *record.notes.mutable_attempt();
  v1::AttemptNotes::Rank& rank = *attempt.mutable_ranks(report.rank());
  std::vector<v1::JobEvent> events;
  int64_t number = report.events_before();
  for (v1::JobEvent event : report.events()) {
    if (++number <= rank.events()) continue;
    rank.set_events(number);
    if (event.has_log()) {
      attempt.set_log_lines(attempt.log_lines() + 1);
      if (attempt.log_lines() > kMaxLogEvents) continue;
      if (attempt.log_lines() == kMaxLogEvents)
        event.set_log("Further lines are only in `trainctl logs`");
    } else {
      RETURN_IF_ERROR(ApplyProgress(event, record));
    }
    events.push_back(std::move(event));
  }
  if (report.last()) rank.set_finished(true);
  if (report.stopped()) attempt.set_stopped(true);
  if (report.has_summary()) *attempt.mutable_summary() = report.summary();
  if (report.has_failure()) {
    v1::Failure named = report.failure();
    named.set_message(
        absl::StrCat("rank ", report.rank(), ": ", named.message()));
    NoteFailure(attempt, named);
  }
  return events;
}

absl::StatusOr<absl::Duration> Conclude(JobRecord& record, int max_evictions) {
  const v1::AttemptNotes attempt = record.notes.attempt();
  record.notes.clear_attempt();
  Job& job = record.job;
  const v1::Failure& failure = attempt.failure();
  const bool broke = HasBroken(attempt);
  const int32_t limit = failure.micro_batch_limit();
  const int32_t old_limit = record.notes.micro_batch_limit();
  const bool shrinks = limit > 0 && (old_limit == 0 || limit < old_limit);
  if (shrinks) record.notes.set_micro_batch_limit(limit);
  if (attempt.has_summary()) {
    *job.mutable_summary() = attempt.summary();
    NoteEvalLoss(job.summary(), job);
    RETURN_IF_ERROR(Move(job, Job::SUCCEEDED));
    job.mutable_summary()->set_state(Job::SUCCEEDED);
    job.mutable_summary()->set_restarts(job.restarts());
  } else if (job.state() == Job::CANCELLING) {
    RETURN_IF_ERROR(Move(job, Job::CANCELLED));
  } else if (broke && !failure.transient()) {
    RETURN_IF_ERROR(Fail(job, failure));
  } else if (job.state() == Job::PAUSING) {
    RETURN_IF_ERROR(Move(job, Job::PAUSED, TroubleOf(attempt) + Outlook(job)));
  } else if (!attempt.requeue_reason().empty()) {
    return QueueAgain(attempt, max_evictions, record);
  } else if (shrinks) {
    // This cannot go on for long, so it uses up no restart.
    job.set_restarts(job.restarts() + 1);
    job.set_last_failure(failure.message());
    RETURN_IF_ERROR(Move(job, Job::QUEUED, failure.message()));
  } else if (attempt.stopped() && !broke) {
    RETURN_IF_ERROR(
        Move(job, Job::QUEUED, "a rank was told to stop; " + Outlook(job)));
  } else {
    return Restart(attempt.has_failure()
                       ? failure
                       : FailureOf(Failure("the ranks left no result")),
                   record);
  }
  return absl::ZeroDuration();
}

absl::StatusOr<absl::Duration> FailLaunch(const absl::Status& error,
                                          JobRecord& record) {
  RETURN_IF_ERROR(Move(record.job, Job::STARTING));
  if (IsIoError(error)) return Restart(FailureOf(error), record);
  RETURN_IF_ERROR(Fail(record.job, FailureOf(error)));
  return absl::ZeroDuration();
}

void NoteInterruption(JobRecord& record) {
  auto& kept = *record.notes.mutable_interruptions();
  if (kept.size() == kMaxInterruptions) kept.erase(kept.begin());
  v1::Interruption& latest = *kept.Add();
  latest.set_attempt(record.job.attempt());
  latest.set_step(record.job.step());
  latest.set_state(record.job.state());
  latest.set_message(record.job.message());
}

}  // namespace traind
