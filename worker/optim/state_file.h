// An optimizer's state on disk, one file a shard. It refers to the model's
// tensors alone, so any number of ranks, paged or not, can load it. The format
// is in docs/optimizer-state.md.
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

// The name and the bytes of this shard's file, which has its master weights
// too. Without shards only one rank needs them.
std::string OptimizerFileName(int shard, int shards);
absl::Status WriteOptimizer(Optimizer& optimizer, ByteSink sink);

// Streams this rank's part from the folder's files to where the optimizer keeps
// it. After an error, discard the optimizer.
absl::Status LoadOptimizer(const Path& folder, Optimizer& optimizer);

}  // namespace traind

#endif  // WORKER_OPTIM_STATE_FILE_H_
