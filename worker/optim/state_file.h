// Saves and loads optimizer state, with one file for each shard. The files
// refer only to the model's tensors, so any number of ranks can load them, with
// or without paging. docs/optimizer-state.md describes the format.
#ifndef WORKER_OPTIM_STATE_FILE_H_
#define WORKER_OPTIM_STATE_FILE_H_

#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "common/base/status.h"
#include "common/fs/file.h"
#include "worker/optim/optimizer.h"

namespace traind {

using ByteSink = absl::FunctionRef<absl::Status(std::string_view)>;

// These give the name and the contents of a shard's file, which also holds the
// shard's master weights. Without sharding, only one rank needs to write it.
std::string OptimizerFileName(int shard, int shards);
absl::Status WriteOptimizer(Optimizer& optimizer, ByteSink sink);

// Streams this rank's part of the state from the folder's files into the
// optimizer. After an error, the optimizer must be discarded.
absl::Status LoadOptimizer(const Path& folder, Optimizer& optimizer);

}  // namespace traind

#endif  // WORKER_OPTIM_STATE_FILE_H_
