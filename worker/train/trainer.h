#ifndef WORKER_TRAIN_TRAINER_H_
#define WORKER_TRAIN_TRAINER_H_

#include <optional>

#include "common/base/status.h"
#include "traind/v1/worker_service.pb.h"
#include "worker/checkpoint/loader.h"
#include "worker/device/device.h"
#include "worker/dist/process_group.h"
#include "worker/plan/memory_plan.h"
#include "worker/train/job_inputs.h"
#include "worker/train/reporter.h"

namespace traind {

struct RankContext {
  const v1::RegisterResponse& assignment;
  JobInputs& inputs;
  // Null if the job starts from the beginning.
  const Checkpoint* checkpoint;
  Device& device;
  std::optional<Capacity> capacity;
  // On a CPU.
  int threads;
  ProcessGroup& group;
  Reporter& reporter;
};

// One rank's part of an attempt, up to the exported model. Rank 0 writes the
// output folder and reports progress. If any rank is told to stop, all save the
// same step and return no summary. Throws what LibTorch throws, except when
// memory runs out; see reporter.h.
absl::StatusOr<std::optional<v1::Summary>> Train(const RankContext& context);

}  // namespace traind

#endif  // WORKER_TRAIN_TRAINER_H_
