#ifndef WORKER_PLAN_REPORT_H_
#define WORKER_PLAN_REPORT_H_

#include <optional>
#include <ostream>

#include "worker/job/job.h"
#include "worker/plan/memory_plan.h"

namespace traind {

// Prints the result of `trainctl plan`, as JSON or for people. With a `gpu`, it
// also estimates the time.
void PrintPlan(const Job& job, std::optional<Capacity> capacity,
               const std::optional<GpuModel>& gpu, bool json,
               std::ostream& out);

}  // namespace traind

#endif  // WORKER_PLAN_REPORT_H_
