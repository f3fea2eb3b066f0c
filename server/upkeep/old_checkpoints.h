#ifndef SERVER_UPKEEP_OLD_CHECKPOINTS_H_
#define SERVER_UPKEEP_OLD_CHECKPOINTS_H_

#include "common/base/status.h"
#include "server/files/state_folder.h"
#include "server/store/job_store.h"

namespace traind {

// Removes the checkpoints of a final job that nothing needs. These stay:
//
// - The newest whole checkpoint and the best one, unless the folder has a whole
//   result. They are then the job's model and its record for replay.
// - The checkpoint from before the annealing of an infinite schedule.
// - Each checkpoint that another job names.
// - All checkpoints, while a job that may yet run names the folder.
//
// Returns true if a later call could remove no more. A crash leaves each
// checkpoint whole or gone.
absl::StatusOr<bool> RemoveOldCheckpoints(const StateFolder& state,
                                          JobStore& store, const v1::Job& job);

}  // namespace traind

#endif  // SERVER_UPKEEP_OLD_CHECKPOINTS_H_
