#ifndef SERVER_UPKEEP_RELOCATION_H_
#define SERVER_UPKEEP_RELOCATION_H_

#include "common/base/status.h"
#include "server/files/state_folder.h"
#include "server/store/job_store.h"

namespace traind {

// Finds out whether the folder with the uploads and the jobs' output has been
// moved, or restored at another path. If so, it puts the new path into the
// stored jobs and into the files of their output folders. It never writes to
// the old place. Call it before the scheduler takes over the store.
//
// A folder that cannot be changed is logged, and tried again at the next start,
// as is all that a crash has left undone.
absl::Status FollowMovedFolder(const StateFolder& state, JobStore& store);

}  // namespace traind

#endif  // SERVER_UPKEEP_RELOCATION_H_
