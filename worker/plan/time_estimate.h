// Estimates how long a job takes on GPUs, from its FLOPs and from the bytes
// that its ranks exchange. docs/planning.md explains the formulas.
#ifndef WORKER_PLAN_TIME_ESTIMATE_H_
#define WORKER_PLAN_TIME_ESTIMATE_H_

#include "worker/plan/gpus.h"
#include "worker/plan/memory_plan.h"

namespace traind {

// Describes a mean step of the busiest rank.
struct StepEstimate {
  // These are the shares of the peaks that are assumed.
  static constexpr double kEfficiency = 0.45;
  static constexpr double kLinkEfficiency = 0.8;

  double compute_seconds = 0;
  double communication_seconds = 0;
  // Is the time that paged state takes from the host and back.
  double paging_seconds = 0;
  // Is less than their sum, as far as the first two overlap.
  double step_seconds = 0;
};

// The plan must have a capacity.
StepEstimate EstimateStep(const MemoryPlan& plan, const GpuModel& gpu);

}  // namespace traind

#endif  // WORKER_PLAN_TIME_ESTIMATE_H_
