#ifndef WORKER_CHECKPOINT_LOADER_H_
#define WORKER_CHECKPOINT_LOADER_H_

#include <optional>

#include "common/base/status.h"
#include "common/job/output_folder.h"
#include "traind/v1/checkpoint.pb.h"
#include "worker/dist/process_group.h"
#include "worker/hub/model_files.h"
#include "worker/model/config/architecture.h"
#include "worker/optim/optimizer.h"

namespace traind {

struct Checkpoint {
  Path folder;
  v1::Manifest manifest;
};

// Returns the newest checkpoint whose files are all intact, or nothing if there
// is none. A positive `only_step` limits the search to that step. Each damaged
// checkpoint on the way is reported through `notify`, and its name gets the
// prefix "damaged-". All ranks must call this, because each verifies a part of
// the files.
absl::StatusOr<std::optional<Checkpoint>> FindCheckpoint(
    const OutputFolder& output, int attempt, ProcessGroup& group,
    const Notify& notify, int64_t only_step = 0);

// Checks the sizes and checksums of this rank's part of a checkpoint's files.
// Use it for another job's checkpoint, because it renames nothing and runs no
// collective.
absl::Status VerifyShare(const Checkpoint& checkpoint,
                         const ProcessGroup& group);

// Loads the checkpoint's weights into the optimizer's parameters, and then
// loads the optimizer state.
absl::Status LoadCheckpoint(const Checkpoint& checkpoint,
                            const ModuleNames& names, Optimizer& optimizer);

}  // namespace traind

#endif  // WORKER_CHECKPOINT_LOADER_H_
