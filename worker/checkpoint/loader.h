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

// The newest one whose files are all whole; none if there is none. Damaged ones
// get a warning, and are set aside under another name. All ranks call it, and
// share the reading.
absl::StatusOr<std::optional<Checkpoint>> FindCheckpoint(
    const OutputFolder& output, int attempt, ProcessGroup& group,
    const Notify& notify, int64_t only_step = 0);

// This rank's share of the files of another job's checkpoint.
absl::Status VerifyShare(const Checkpoint& checkpoint,
                         const ProcessGroup& group);

// Into the optimizer and its parameters.
absl::Status LoadCheckpoint(const Checkpoint& checkpoint,
                            const ModuleNames& names, Optimizer& optimizer);

}  // namespace traind

#endif  // WORKER_CHECKPOINT_LOADER_H_
