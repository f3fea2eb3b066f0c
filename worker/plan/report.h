#ifndef WORKER_PLAN_REPORT_H_
#define WORKER_PLAN_REPORT_H_

#include <optional>
#include <ostream>

#include "worker/plan/memory_plan.h"
#include "worker/train/job_inputs.h"

namespace traind {

// `trainctl plan`, as JSON or for people.
void PrintPlan(const JobInputs& inputs, std::optional<Capacity> capacity,
               bool json, std::ostream& out);

}  // namespace traind

#endif  // WORKER_PLAN_REPORT_H_
