// Tells the user where a job's steps are not what the spec seems to say. The
// job must have its data.
#ifndef WORKER_JOB_STEP_NOTICES_H_
#define WORKER_JOB_STEP_NOTICES_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "worker/job/job.h"
#include "worker/packing/planner.h"

namespace traind {

// Returns the lines for a job of `steps` steps, with those of WarnOfFewSteps
// and WarnOfWarmup.
std::vector<std::string> StepNotices(const Job& job, const PlanOptions& packing,
                                     int64_t steps);
// Plans the steps itself, which is quick also for a large job.
std::vector<std::string> StepNotices(const Job& job);

// Returns a warning if `warmup_steps` leaves too few of the job's `steps` to
// the rest of the schedule.
std::optional<std::string> WarnOfWarmup(const v1::ScheduleSpec& schedule,
                                        int64_t steps);

// Returns true if the job has at least `steps` steps however it is packed. It
// looks at no more samples than those steps can hold.
bool SurelyHasSteps(const Job& job, double steps);

}  // namespace traind

#endif  // WORKER_JOB_STEP_NOTICES_H_
