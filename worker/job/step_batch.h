#ifndef WORKER_JOB_STEP_BATCH_H_
#define WORKER_JOB_STEP_BATCH_H_

#include <cstdint>
#include <vector>

#include "worker/data/example.h"

namespace traind {

struct StepExample {
  Example example;
  // Selects the example's dropout masks.
  uint64_t key = 0;
  bool replayed = false;
};

// Holds the examples that the model runs at once.
using MicroBatch = std::vector<StepExample>;

// One rank's share of the samples of one optimizer step.
struct StepBatch {
  // Is empty if the step has fewer rows than the job has ranks.
  std::vector<MicroBatch> micro_batches;
  // Is the most micro-batches that any rank has in this step.
  int most_micro_batches = 0;
  // Under a preference objective, these hold the new and the replayed examples
  // of all ranks, in the order of the stream.
  std::vector<Example> all_preferences, all_replayed;
  int64_t rows = 0;
  int64_t samples = 0;
  int64_t replay_samples = 0;
  int64_t tokens = 0;
  int64_t trained_tokens = 0;
  int64_t replay_trained_tokens = 0;
  double flops = 0;
  // Holds the stream positions of the step's samples, of all ranks.
  std::vector<int64_t> positions;
};

}  // namespace traind

#endif  // WORKER_JOB_STEP_BATCH_H_
