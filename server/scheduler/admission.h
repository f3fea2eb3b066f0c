// Checks what a job must satisfy before it is queued.
#ifndef SERVER_SCHEDULER_ADMISSION_H_
#define SERVER_SCHEDULER_ADMISSION_H_

#include <string>
#include "common/base/status.h"
#include "server/files/state_folder.h"
#include "server/launch/machine.h"
#include "server/store/job_store.h"
#include "traind/v1/job_service.pb.h"

namespace traind {

// Returns how many ranks share a node, for a spec that fits the machine. It
// returns 0 if the ranks run on the coordinator's host.
int RanksPerNode(const Machine& machine, const v1::ResourcesSpec& resources);

// Fills in the spec's defaults, and refuses a spec that could never run on the
// machine.
absl::Status FitSpec(const Machine& machine, v1::JobSpec& spec);

// Gives the job this many ranks, and updates the defaults that depend on that
// number.
absl::Status Resize(const Machine& machine, int ranks, JobRecord& record);

// Returns the record of a new queued job, with its spec and its paths checked.
// It does not store the record. Each job:ID in the spec becomes that job's
// output folder.
absl::StatusOr<JobRecord> DraftJob(const Machine& machine,
                                   const StateFolder& state, JobStore& store,
                                   const std::string& user,
                                   const v1::SubmitJobRequest& request);

// Checks that the job's owner may write to its output folder. Call it before
// every write to that folder, because links may change at any time.
absl::Status CheckMayWrite(const StateFolder& state, const v1::Job& job);

// Checks that a new job would overwrite no other job's results, and notes the
// checkpoint from which it will resume. Returns the last job that used the
// folder, if there is one.
absl::StatusOr<std::optional<JobRecord>> AdmitToFolder(const Machine& machine,
                                                       JobStore& store,
                                                       bool allow_changes,
                                                       JobRecord& record);

// Gives a job without ranks the `spec` of a ResumeJobRequest. It reads the
// job's folder.
absl::Status ChangeSpec(const Machine& machine, const StateFolder& state,
                        JobStore& store, const v1::JobSpec& given,
                        JobRecord& record);

}  // namespace traind

#endif  // SERVER_SCHEDULER_ADMISSION_H_
