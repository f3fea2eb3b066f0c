#ifndef WORKER_TRAIN_TRAINER_H_
#define WORKER_TRAIN_TRAINER_H_

#include <functional>

#include "common/output_folder.h"
#include "common/status.h"
#include "traind/v1/job.pb.h"
#include "worker/device/device.h"
#include "worker/dist/process_group.h"
#include "worker/train/job_inputs.h"
#include "worker/train/reporter.h"

namespace traind {

struct RankContext {
  const JobInputs& inputs;
  const OutputFolder& output;
  Device& device;
  ProcessGroup& group;
  Reporter& reporter;
  // Polled once a step. If it holds on any rank, all end that step CANCELLED.
  std::function<bool()> told_to_stop;
};

// One rank's part of a job, from the weights to the exported model. Rank 0
// writes the output folder and reports progress. Throws what LibTorch throws.
absl::StatusOr<v1::Summary> Train(const RankContext& context);

}  // namespace traind

#endif  // WORKER_TRAIN_TRAINER_H_
