// What a job must meet to be queued.
#ifndef SERVER_SCHEDULER_ADMISSION_H_
#define SERVER_SCHEDULER_ADMISSION_H_

#include <string>
#include "common/base/status.h"
#include "server/files/state_folder.h"
#include "server/launch/machine.h"
#include "server/store/job_store.h"
#include "traind/v1/job_service.pb.h"

namespace traind {

// For a spec that fits; 0 if the ranks run here.
int RanksPerNode(const Machine& machine, const v1::ResourcesSpec& resources);

// Completes the spec, and refuses one that could never run on the machine.
absl::Status FitSpec(const Machine& machine, v1::JobSpec& spec);

// Gives the job this many ranks, and the defaults that follow.
absl::Status Resize(const Machine& machine, int ranks, JobRecord& record);

// A queued job with its spec and its paths checked, and not yet stored. Each
// job:ID becomes that job's folder.
absl::StatusOr<JobRecord> DraftJob(const Machine& machine,
                                   const StateFolder& state, JobStore& store,
                                   const std::string& user,
                                   const v1::SubmitJobRequest& request);

// Links may change at any time, so this comes before every write to the folder.
absl::Status CheckMayWrite(const StateFolder& state, const v1::Job& job);

// Checks that a new job would overwrite no other's results in its folder, and
// notes the checkpoint that it will go on from. Returns the folder's last job.
absl::StatusOr<std::optional<JobRecord>> AdmitToFolder(JobStore& store,
                                                       v1::Job& job);

}  // namespace traind

#endif  // SERVER_SCHEDULER_ADMISSION_H_
