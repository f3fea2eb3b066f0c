// Decides whether a job may go on from a checkpoint, and with which changes.
#ifndef SERVER_SCHEDULER_RESUMPTION_H_
#define SERVER_SCHEDULER_RESUMPTION_H_

#include "common/base/status.h"
#include "server/launch/machine.h"
#include "server/store/job_store.h"
#include "traind/v1/checkpoint.pb.h"

namespace traind {

// Returns the job's spec as its author gave it, with the job's present paths.
v1::JobSpec GivenSpecOf(const JobRecord& record);

// Checks that the job can resume from `checkpoint`, the newest in its folder,
// and gives it the changes that were made there. With `allow_changes`, the
// job's given spec may have another length, rate or schedule, which becomes one
// more change.
absl::Status FitToCheckpoint(const Machine& machine, JobStore& store,
                             const v1::Manifest& checkpoint, bool allow_changes,
                             JobRecord& record);

}  // namespace traind

#endif  // SERVER_SCHEDULER_RESUMPTION_H_
