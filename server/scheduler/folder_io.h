// Holds the steps of a job's life that read or write its output folder. Each
// may wait for a slow disk, so the scheduler calls them without its lock.
#ifndef SERVER_SCHEDULER_FOLDER_IO_H_
#define SERVER_SCHEDULER_FOLDER_IO_H_

#include <optional>
#include <string>

#include "absl/time/time.h"
#include "common/base/status.h"
#include "common/fs/file.h"
#include "server/files/state_folder.h"
#include "server/scheduler/policy.h"
#include "server/store/job_store.h"

namespace traind {

// Takes the lock of the job's folder, if the job's owner may write there.
absl::StatusOr<File> LockFolder(const StateFolder& state, const v1::Job& job);

// Returns true if someone else holds the lock of the job's folder.
bool IsLockedByAnother(const StateFolder& state, const v1::Job& job);

// Locks the folder, prepares it for a new attempt, and gives the job that
// attempt's number. Returns the lock.
absl::StatusOr<File> OpenAttempt(const StateFolder& state, JobRecord& record);

// Fails if the job had saved a checkpoint, and there is none in its folder and
// none in a bucket. Only the ranks can tell whether a checkpoint is whole.
absl::Status CheckHasProgress(const v1::Job& job);

// Notes which MLflow run a job belongs to, if it asks for one. That is the
// folder's run if the job goes on from a checkpoint, and a new one otherwise.
// Call it at the job's first launch, with the folder's lock.
void NoteMlflowRun(JobRecord& record);

// Concludes an attempt whose ranks have all exited, tidies its folder and
// releases `lock`. Without the lock it leaves the folder alone. The job
// succeeds only if its summary.json is on disk. The caller must store `record`.
// Returns how long the job must wait if it is queued again.
absl::StatusOr<absl::Duration> CloseAttempt(const StateFolder& state,
                                            const Policy& policy,
                                            JobRecord& record,
                                            std::optional<File>& lock);

// Writes the state of a job that has come to rest without ranks into the
// summary.json of its folder. It does nothing if the folder is locked or holds
// no logs, and it only logs errors.
void CloseIdleFolder(const StateFolder& state, const v1::Job& job);

// Moves the folder into the scratch folder, if the coordinator chose it for a
// job of `owner` and no stored job names it. Returns its new path in that case.
// Entries that traind did not write stay where they are, and so does the
// folder.
absl::StatusOr<std::optional<Path>> DiscardIfUnused(const StateFolder& state,
                                                    JobStore& store,
                                                    const std::string& owner,
                                                    const Path& folder);

}  // namespace traind

#endif  // SERVER_SCHEDULER_FOLDER_IO_H_
