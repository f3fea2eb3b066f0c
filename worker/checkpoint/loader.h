#ifndef WORKER_CHECKPOINT_LOADER_H_
#define WORKER_CHECKPOINT_LOADER_H_

#include <functional>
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

struct CheckpointSearch {
  // If this is positive, only that step's checkpoint will do, and it may be
  // missing.
  int64_t only_step = 0;
  // Is the step of the newest checkpoint that the job is known to have saved.
  int64_t saved_step = 0;
  // Lets a job that has lost all its checkpoints start from the beginning.
  bool start_over = false;
  // If a checkpoint is damaged, all ranks call this with the newest whole step,
  // or with 0. It may add checkpoints, so the search is then repeated.
  std::function<absl::Status(int64_t)> fetch_again;
};

// Returns the newest checkpoint whose files are all intact, or nothing if the
// job is to start from the beginning. Each damaged checkpoint on the way is
// reported through `notify`, and its name gets the prefix "damaged-". It is an
// error if the job had a checkpoint and no whole one is left, or if a file
// cannot be read. Nothing is renamed then. All ranks must call this, because
// each verifies a part of the files.
absl::StatusOr<std::optional<Checkpoint>> FindCheckpoint(
    const OutputFolder& output, int attempt, ProcessGroup& group,
    const Notify& notify, CheckpointSearch search);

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
