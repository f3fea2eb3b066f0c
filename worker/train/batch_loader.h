#ifndef WORKER_TRAIN_BATCH_LOADER_H_
#define WORKER_TRAIN_BATCH_LOADER_H_

#include <cstdint>
#include <future>
#include <vector>

#include "worker/model/token_batch.h"
#include "worker/packing/planner.h"
#include "worker/train/job_inputs.h"

namespace traind {

// One rank's share of a step.
struct StepBatch {
  std::vector<TokenBatch> micro_batches;
  // For each of their targets, in order.
  std::vector<bool> replayed;
  int64_t rows = 0;
  int64_t samples = 0;
  int64_t replay_samples = 0;
  int64_t tokens = 0;
  int64_t trained_tokens = 0;
  int64_t replay_trained_tokens = 0;
  double flops = 0;
  // In the stream: the samples of all ranks.
  std::vector<int64_t> positions;
  // Where the plan stands after this step, whatever has been read ahead.
  PlannerState planner_state;
};

// Plans and reads each step on another thread, while the one before it trains.
class BatchLoader {
 public:
  // `inputs` must outlive this.
  BatchLoader(const JobInputs& inputs, const PlanOptions& packing, int rank,
              int rows_per_micro_batch, PlannerState start = {});

  StepBatch Next();

 private:
  std::future<StepBatch> StartLoading(PlannerState state) const;
  StepBatch Load(PlannerState state) const;

  const JobInputs& inputs_;
  const PlanOptions packing_;
  const int rank_;
  const int rows_per_micro_batch_;
  // Last, as its destructor waits for a thread that reads the others.
  std::future<StepBatch> next_;
};

}  // namespace traind

#endif  // WORKER_TRAIN_BATCH_LOADER_H_
