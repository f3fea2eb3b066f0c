// Defines how a job's record changes. Nothing here touches a file, a process or
// a clock.
#ifndef SERVER_SCHEDULER_LIFECYCLE_H_
#define SERVER_SCHEDULER_LIFECYCLE_H_

#include <string>
#include <vector>
#include "absl/time/time.h"
#include "common/base/status.h"
#include "server/store/job_store.h"
#include "traind/v1/worker_service.pb.h"

namespace traind {

// Gives the job a new state and message. If that change of state is not
// allowed, it returns FAILED_PRECONDITION and changes nothing.
absl::Status Move(v1::Job& job, v1::Job::State state, std::string message = "");
absl::Status Fail(v1::Job& job, const v1::Failure& failure);

// Converts an error into a failure that is not transient, so the job will not
// be restarted.
v1::Failure FailureOf(const absl::Status& status);

// Records a failure, but keeps the attempt's first real cause. One rank's fault
// makes its peers fail too, and their reports may arrive first.
void NoteFailure(v1::AttemptNotes& attempt, const v1::Failure& failure);

// Returns true if the attempt has a failure other than the loss of a peer.
bool HasBroken(const v1::AttemptNotes& attempt);

// Records a checkpoint. If it is newer than the last one, the counts of
// failures and disruptions in a row start again from 0.
void NoteCheckpoint(JobRecord& record, int64_t step);

// Applies a rank's report to the record, and returns the events to store. A
// repeated report gives none.
absl::StatusOr<std::vector<v1::JobEvent>> ApplyReport(
    const v1::ReportRequest& report, JobRecord& record);

// Ends an attempt whose ranks have all exited, and gives the job its next
// state. If that is QUEUED, the result says how long the job must wait.
// `max_evictions` is that of the Policy.
absl::StatusOr<absl::Duration> Conclude(JobRecord& record, int max_evictions);
// Does the same for a queued job whose ranks could not be started. An I/O error
// uses up a restart, and any other error fails the job.
absl::StatusOr<absl::Duration> FailLaunch(const absl::Status& error,
                                          JobRecord& record);
// Adds the attempt to the job's list of interruptions. Call it after Conclude,
// unless the job has succeeded.
void NoteInterruption(JobRecord& record);

}  // namespace traind

#endif  // SERVER_SCHEDULER_LIFECYCLE_H_
