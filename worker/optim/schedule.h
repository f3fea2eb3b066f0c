#ifndef WORKER_OPTIM_SCHEDULE_H_
#define WORKER_OPTIM_SCHEDULE_H_

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>
#include "common/spec/choices.h"
#include "traind/v1/spec.pb.h"

namespace traind {

// Returns the last step before an infinite schedule starts to anneal.
inline int64_t LastConstantStep(const v1::ScheduleSpec& schedule,
                                int64_t total_steps) {
  const double share = schedule.warmup_fraction() +
                       schedule.cooldown_fraction() +
                       schedule.constant_fraction();
  return std::min<int64_t>(total_steps, (share + 1e-12) * total_steps);
}

// Returns the learning rate at `step`, which runs from 1 to `total_steps`.
inline double LearningRate(const v1::TrainerSpec& trainer, double step,
                           int64_t total_steps) {
  const v1::ScheduleSpec& schedule = trainer.schedule();
  const ScheduleType type = TypeOf(schedule);
  const double peak = trainer.learning_rate();
  const double least = schedule.min_learning_rate();
  const double warmup = schedule.warmup_fraction() * total_steps;
  const auto share_done = [&](double from, double to) {
    return (step - from) / (to - from);
  };
  const auto cosine_left = [](double done) {
    return (1 + std::cos(std::numbers::pi * done)) / 2;
  };
  if (step <= warmup) return peak * step / warmup;
  if (type == ScheduleType::kConstant) return peak;
  if (type == ScheduleType::kLinear)
    return std::lerp(least, peak, 1 - share_done(warmup, total_steps));
  if (type == ScheduleType::kCosine)
    return std::lerp(least, peak, cosine_left(share_done(warmup, total_steps)));
  if (type == ScheduleType::kWsd) {
    const double stable = (1 - schedule.decay_fraction()) * total_steps;
    return step <= stable
               ? peak
               : std::lerp(peak, least, share_done(stable, total_steps));
  }

  const double constant = schedule.constant_learning_rate();
  const double cooled = warmup + schedule.cooldown_fraction() * total_steps;
  if (step <= cooled) {
    const auto fall = [&](double done) {
      return 1 - 1 / std::sqrt(1 + schedule.timescale() * done);
    };
    const double done = share_done(warmup, cooled);
    return std::lerp(constant, peak,
                     type == ScheduleType::kInfiniteCosine
                         ? cosine_left(done)
                         : 1 - fall(done) / fall(1));
  }
  const int64_t last = LastConstantStep(schedule, total_steps);
  return step <= last ? constant
                      : constant * std::pow(least / constant,
                                            share_done(last, total_steps));
}

}  // namespace traind

#endif  // WORKER_OPTIM_SCHEDULE_H_
