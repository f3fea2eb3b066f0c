#include <algorithm>

#include "worker/train/run.h"

namespace traind {

absl::StatusOr<Sizing> SizeJob(const RankContext& context) {
  const JobInputs& inputs = context.inputs;
  ProcessGroup& group = context.group;
  Sizing sizing;
  if (context.checkpoint != nullptr) {
    sizing.ratio = context.checkpoint->manifest.summary().packing_ratio();
  } else if (inputs.ratio_is_auto()) {
    Profile profile = inputs.ProfileRank(group.rank());
    const double own = profile.ratio;
    sizing.profile = std::move(profile.entries);
    ASSIGN_OR_RETURN(
        const std::vector<double> least,
        group.AllReduce(std::vector{own}, ProcessGroup::Reduction::kMin));
    ASSIGN_OR_RETURN(sizing.rank_ratios, group.AllGather(own));
    sizing.ratio = least[0];
  }
  // Counting the steps of a large job takes long, and the stream's end stops a
  // short one.
  const v1::TrainerSpec& trainer = inputs.spec().trainer();
  const PlanOptions packing = inputs.Packing(sizing.ratio);
  const int64_t steps =
      trainer.has_train_steps() ? trainer.train_steps() : kEndless;
  const MemoryPlan plan(inputs, context.capacity,
                        Workload::Of(inputs, packing, steps));
  // A job that has come some way is given its chance.
  if (context.checkpoint == nullptr) RETURN_IF_ERROR(plan.Check());

  const int limit = context.assignment.micro_batch_limit();
  const double own =
      limit > 0 ? std::min(limit, plan.MicroBatch()) : plan.MicroBatch();
  ASSIGN_OR_RETURN(
      const std::vector<double> least,
      group.AllReduce(std::vector{own}, ProcessGroup::Reduction::kMin));
  sizing.micro_batch = least[0];
  sizing.rows_at_once = std::min(sizing.micro_batch, plan.workload.MostRows());
  sizing.tokens_at_once = plan.workload.MostTokens(
      sizing.micro_batch, inputs.spec().data().max_seq_len());
  sizing.state_budget = plan.BudgetForState(sizing.micro_batch);
  sizing.packs_frozen_weights = plan.Use().packed > 0;
  return sizing;
}

}  // namespace traind
