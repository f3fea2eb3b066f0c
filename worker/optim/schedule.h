#ifndef WORKER_OPTIM_SCHEDULE_H_
#define WORKER_OPTIM_SCHEDULE_H_

#include <cmath>
#include <cstdint>
#include <numbers>

#include "traind/v1/spec.pb.h"

namespace traind {

// The rate of `step`, which runs from 1 to `total_steps`.
inline double LearningRate(const v1::TrainerSpec& trainer, int64_t step,
                           int64_t total_steps) {
  const v1::ScheduleSpec& schedule = trainer.schedule();
  const double peak = trainer.learning_rate();
  const double warmup = schedule.warmup_fraction() * total_steps;
  if (step <= warmup) return peak * step / warmup;
  if (schedule.type() == "constant") return peak;
  const double done = (step - warmup) / (total_steps - warmup);
  const double left = schedule.type() == "linear"
                          ? 1 - done
                          : (1 + std::cos(std::numbers::pi * done)) / 2;
  return std::lerp(schedule.min_learning_rate(), peak, left);
}

}  // namespace traind

#endif  // WORKER_OPTIM_SCHEDULE_H_
