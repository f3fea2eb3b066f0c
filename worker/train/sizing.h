#ifndef WORKER_TRAIN_SIZING_H_
#define WORKER_TRAIN_SIZING_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "common/base/status.h"
#include "traind/v1/checkpoint.pb.h"
#include "worker/dist/process_group.h"
#include "worker/job/job.h"
#include "worker/packing/profile.h"
#include "worker/plan/memory_plan.h"

namespace traind {

// Holds what the ranks agree on before they take any memory.
struct Sizing {
  // Is the packing ratio that `auto` stands for: the least of `rank_ratios`.
  double auto_ratio = 1;
  // These hold the ratio that each rank's profile found, and this rank's whole
  // profile. They are empty unless a job with `auto` starts from the beginning.
  std::vector<double> rank_ratios;
  std::vector<ProfileEntry> profile;

  // Is set if the weights are sharded, over this many ranks.
  std::optional<int> dp_shard_size;
  int micro_batch_size = 1;
  // These are the most rows and tokens that a micro-batch will really have.
  int rows_at_once = 1;
  int64_t tokens_at_once = 0;
  StateBudget state_budget;
  // Is true if there is room for Decoder::PackFrozenWeights.
  bool packs_frozen_weights = false;
};

// All ranks call it. It fails if the job cannot fit, unless the job has a
// `checkpoint` and so has shown that it does. `micro_batch_limit` is above 0 if
// an earlier attempt ran out of memory.
absl::StatusOr<Sizing> SizeJob(const Job& job, const v1::Manifest* checkpoint,
                               std::optional<Capacity> capacity,
                               int micro_batch_limit, ProcessGroup& group);

}  // namespace traind

#endif  // WORKER_TRAIN_SIZING_H_
