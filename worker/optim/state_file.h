// An optimizer's state on disk, one file a shard. It refers to the model's
// tensors alone, so any number of ranks, paged or not, can load it. The format
// is in docs/optimizer-state.md.
#ifndef WORKER_OPTIM_STATE_FILE_H_
#define WORKER_OPTIM_STATE_FILE_H_

#include "common/file.h"
#include "common/status.h"
#include "worker/optim/optimizer.h"

namespace traind {

// Writes this shard's file, with its master weights, whole or not at all.
// Without shards only one rank may call it.
absl::Status SaveOptimizer(Optimizer& optimizer, const Path& folder);

// Streams this rank's part from the folder's files to where the optimizer keeps
// it. After an error, discard the optimizer.
absl::Status LoadOptimizer(const Path& folder, Optimizer& optimizer);

}  // namespace traind

#endif  // WORKER_OPTIM_STATE_FILE_H_
