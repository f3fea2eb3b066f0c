// How a job's record changes. Nothing here touches a file, a process or a
// clock.
#ifndef SERVER_SCHEDULER_LIFECYCLE_H_
#define SERVER_SCHEDULER_LIFECYCLE_H_

#include <string>
#include <vector>
#include "absl/time/time.h"
#include "common/base/status.h"
#include "server/store/job_store.h"
#include "traind/v1/worker_service.pb.h"

namespace traind {

// FAILED_PRECONDITION, with nothing changed, if no job may make that move.
absl::Status Move(v1::Job& job, v1::Job::State state, std::string message = "");
absl::Status Fail(v1::Job& job, const v1::Failure& failure);

// One that would recur.
v1::Failure FailureOf(const absl::Status& status);

// Keeps an attempt's first real cause. One rank's fault makes the others fail
// too, and their news may come first.
void NoteFailure(v1::AttemptNotes& attempt, const v1::Failure& failure);

// Whether it has a failure beyond the loss of a peer.
bool HasBroken(const v1::AttemptNotes& attempt);

// A checkpoint beyond the last one forgives the failures so far.
void NoteCheckpoint(JobRecord& record, int64_t step);

// Returns the report's events that are to be stored. A repeat has none.
absl::StatusOr<std::vector<v1::JobEvent>> ApplyReport(
    const v1::ReportRequest& report, JobRecord& record);

// Ends the attempt, whose ranks have all exited, and gives the job its next
// state. Returns how long the job must wait if that is QUEUED.
absl::StatusOr<absl::Duration> Conclude(JobRecord& record);
// After Conclude, unless the job has succeeded.
void NoteInterruption(JobRecord& record);

}  // namespace traind

#endif  // SERVER_SCHEDULER_LIFECYCLE_H_
