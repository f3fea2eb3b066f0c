#include "worker/train/sizing.h"

#include <algorithm>
#include <utility>

#include "worker/job/batch_sampler.h"

namespace traind {

namespace {

using Reduction = ProcessGroup::Reduction;

absl::StatusOr<std::optional<int>> AgreeOnSharding(
    const MemoryPlan& plan, const v1::Manifest* checkpoint,
    ProcessGroup& group) {
  int size = ShardSizeOf(plan.WithDefaultSharding().spec).value_or(0);
  // The last bits depend on the sharding, so a job with the same ranks shards
  // no less than it did.
  if (checkpoint != nullptr && plan.sharding_is_open &&
      plan.spec.trainer().shard_optimizer() &&
      checkpoint->spec().resources().ranks() == group.ranks())
    size = std::max(size, ShardSizeOf(checkpoint->spec()).value_or(0));
  // The ranks' GPUs may differ.
  ASSIGN_OR_RETURN(size, group.AllReduce(size, Reduction::kMax));
  return size > 0 ? std::optional(size) : std::nullopt;
}

}  // namespace

absl::StatusOr<Sizing> SizeJob(const Job& job, const v1::Manifest* checkpoint,
                               std::optional<Capacity> capacity,
                               int micro_batch_limit, ProcessGroup& group) {
  const BatchSampler sampler(job);
  Sizing sizing;
  if (checkpoint != nullptr) {
    sizing.auto_ratio = checkpoint->summary().packing_ratio();
  } else if (sampler.ratio_is_auto()) {
    Profile profile = sampler.ProfileRank(group.rank());
    ASSIGN_OR_RETURN(sizing.auto_ratio,
                     group.AllReduce(profile.ratio, Reduction::kMin));
    ASSIGN_OR_RETURN(sizing.rank_ratios, group.AllGather(profile.ratio));
    sizing.profile = std::move(profile.entries);
  }
  // The steps are not counted here. That takes long for a large job, and the
  // end of the stream stops the simulation of a short one.
  const v1::TrainerSpec& trainer = job.spec.trainer();
  const int64_t steps =
      trainer.has_train_steps() ? trainer.train_steps() : kEndless;
  MemoryPlan plan(job, capacity,
                  Workload::Of(job, sampler.Packing(sizing.auto_ratio), steps));
  if (checkpoint == nullptr) RETURN_IF_ERROR(plan.Check());
  ASSIGN_OR_RETURN(sizing.dp_shard_size,
                   AgreeOnSharding(plan, checkpoint, group));
  if (sizing.dp_shard_size) plan = plan.ShardedOver(*sizing.dp_shard_size);

  int own = plan.MicroBatch();
  if (micro_batch_limit > 0) own = std::min(own, micro_batch_limit);
  ASSIGN_OR_RETURN(sizing.micro_batch_size,
                   group.AllReduce(own, Reduction::kMin));
  sizing.rows_at_once =
      std::min(sizing.micro_batch_size, plan.workload.MostRows());
  sizing.tokens_at_once =
      plan.workload.MostTokens(sizing.micro_batch_size, job.spec.row_length());
  sizing.state_budget = plan.BudgetForState(sizing.micro_batch_size);
  sizing.packs_frozen_weights = plan.Use().packed > 0;
  return sizing;
}

}  // namespace traind
