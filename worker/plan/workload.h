#ifndef WORKER_PLAN_WORKLOAD_H_
#define WORKER_PLAN_WORKLOAD_H_

#include <cstdint>
#include <vector>

#include "worker/job/job.h"
#include "worker/packing/planner.h"

namespace traind {

// The sizes of a job's batches.
struct Workload {
  // Simulates the first of the job's `steps`.
  static Workload Of(const Job& job, const PlanOptions& packing, int64_t steps);

  int MostRows() const;
  int64_t MostTokens(size_t micro_batch, int row_length) const;
  // Returns the mean over the steps of the most micro-batches that a rank has.
  double MeanMicroBatches(int micro_batch, int ranks) const;

  // Holds the tokens of each row, for each rank in each step.
  std::vector<std::vector<int>> shares;
  // Is the size of the largest held-out set that a rank evaluates.
  int64_t held_out_tokens = 0;
  // Is the mean number of tokens of a sample.
  double mean_length = 1e9;
  // Is the mean over the steps of the most FLOPs that a rank has.
  double busiest_flops = 0;
  // Is what a rank spends in a mean step on forward passes without gradients:
  // those of a teacher, of the starting model and of KTO's mismatched answers.
  double frozen_flops = 0;
  // Counts the steps of the whole job.
  int64_t steps = 0;
};

}  // namespace traind

#endif  // WORKER_PLAN_WORKLOAD_H_
