#ifndef WORKER_OPTIM_SCHEDULE_H_
#define WORKER_OPTIM_SCHEDULE_H_

#include <cstdint>

#include "traind/v1/spec.pb.h"

namespace traind {

// Returns the last step before an infinite schedule starts to anneal.
int64_t LastConstantStep(const v1::ScheduleSpec& schedule, int64_t total_steps);

// Returns the learning rate at `step`, which runs from 1 to `total_steps`.
double LearningRate(const v1::TrainerSpec& trainer, double step,
                    int64_t total_steps);

}  // namespace traind

#endif  // WORKER_OPTIM_SCHEDULE_H_
