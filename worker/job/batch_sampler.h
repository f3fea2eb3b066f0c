#ifndef WORKER_JOB_BATCH_SAMPLER_H_
#define WORKER_JOB_BATCH_SAMPLER_H_

#include <cstdint>
#include <string>
#include <vector>

#include "worker/job/job.h"
#include "worker/model/flops.h"
#include "worker/packing/planner.h"
#include "worker/packing/profile.h"

namespace traind {

// Decides which samples go into each row, each step and each rank. It needs
// only their lengths, and reads no tokens. All methods are thread-safe.
class BatchSampler {
 public:
  // `job` must have its data, and must outlive the sampler and its results.
  explicit BatchSampler(const Job& job)
      : spec_(job.spec),
        dataset_(job.dataset),
        flops_(job.model.architecture) {}

  // Returns the lengths of the samples of one epoch, with its replay.
  Lengths OneEpoch() const;
  // Returns those of the whole job. They are endless unless it counts epochs.
  Lengths WholeJob() const;

  // Returns a line for people about each source, and the job's passes over it.
  std::vector<std::string> DescribeSources() const;

  bool ratio_is_auto() const;
  // Tries packing ratios on the part of an epoch that `rank` profiles.
  Profile ProfileRank(int rank) const;
  // Returns the options for a Planner. `auto_ratio` is used only if the spec's
  // packing ratio is `auto`.
  PlanOptions Packing(double auto_ratio) const;
  // Returns the options that the ranks would agree on, for a caller that is
  // alone. It runs the profile of every rank.
  PlanOptions PackingOfAllRanks() const;

  // Returns the number of steps of the whole job. A job that is under way gives
  // its planner's `state`, and the steps and tokens that are `done`.
  int64_t CountSteps(const PlanOptions& packing, const PlannerState& state = {},
                     PlanTotals done = {}) const;

  // Returns those of a step's rows that each rank trains on. The ranks get
  // about equal numbers of FLOPs.
  std::vector<std::vector<Row>> ShareOut(std::vector<Row> rows) const;

  // Returns the share of `rows` rows that `tokens` tokens leave empty.
  double Padding(int64_t tokens, int64_t rows) const;

  const FlopCounts& flops() const { return flops_; }

 private:
  Lengths StreamOf(int64_t count) const;

  const ResolvedSpec& spec_;
  const Dataset& dataset_;
  const FlopCounts flops_;
};

}  // namespace traind

#endif  // WORKER_JOB_BATCH_SAMPLER_H_
