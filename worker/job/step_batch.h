#ifndef WORKER_JOB_STEP_BATCH_H_
#define WORKER_JOB_STEP_BATCH_H_

#include <cstdint>
#include <vector>

#include "worker/model/token_batch.h"

namespace traind {

// One rank's share of the samples of one optimizer step.
struct StepBatch {
  // Is empty if the step has fewer rows than the job has ranks.
  std::vector<TokenBatch> micro_batches;
  // Is the most micro-batches that any rank has in this step.
  int most_micro_batches = 0;
  // Says for each target of the micro-batches, in order, if it is replayed.
  std::vector<bool> replayed;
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
