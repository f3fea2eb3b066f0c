#include "worker/optim/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "common/spec/choices.h"
#include "common/spec/step_keys.h"

namespace traind {
namespace {

// Without `constant_fraction`, an infinite schedule anneals from here on.
constexpr double kUsualStartOfAnnealing = 0.9;

double WarmupSteps(const v1::ScheduleSpec& schedule, int64_t total_steps) {
  return schedule.has_warmup_steps() ? schedule.warmup_steps()
                                     : schedule.warmup_fraction() * total_steps;
}

double CosineLeft(double done) {
  return (1 + std::cos(std::numbers::pi * done)) / 2;
}

// Transformers takes a step's rate from the number of steps `done` before it.
// Its `warmup_stable_decay` rises from the least rate, and decays by a cosine.
double RateAsInTransformers(const v1::TrainerSpec& trainer, double done,
                            int64_t total_steps) {
  const v1::ScheduleSpec& schedule = trainer.schedule();
  const ScheduleType type = TypeOf(schedule);
  const bool wsd = type == ScheduleType::kWsd;
  const double peak = trainer.learning_rate();
  const double least = schedule.min_learning_rate();
  const double warmup = std::ceil(WarmupSteps(schedule, total_steps));
  if (done < warmup) return std::lerp(wsd ? least : 0, peak, done / warmup);
  const double decay = std::round(schedule.decay_fraction() * total_steps);
  const double start = wsd ? std::max(warmup, total_steps - decay) : warmup;
  if (type == ScheduleType::kConstant || done < start) return peak;
  const double share = (done - start) / std::max(1.0, total_steps - start);
  return std::lerp(
      least, peak,
      type == ScheduleType::kLinear ? 1 - share : CosineLeft(share));
}

}  // namespace

int64_t LastConstantStep(const v1::ScheduleSpec& schedule,
                         int64_t total_steps) {
  const double warmup = schedule.has_warmup_steps()
                            ? 1.0 * schedule.warmup_steps() / total_steps
                            : schedule.warmup_fraction();
  const double cooled = warmup + schedule.cooldown_fraction();
  const double share = schedule.has_constant_fraction()
                           ? cooled + schedule.constant_fraction()
                           : std::max(cooled, kUsualStartOfAnnealing);
  return std::min<int64_t>(total_steps, (share + 1e-12) * total_steps);
}

double LearningRate(const v1::TrainerSpec& trainer, double step,
                    int64_t total_steps) {
  const v1::ScheduleSpec& schedule = trainer.schedule();
  if (FollowsTransformers(schedule))
    return RateAsInTransformers(trainer, std::max(0.0, step - 1), total_steps);
  const ScheduleType type = TypeOf(schedule);
  const double peak = trainer.learning_rate();
  const double least = schedule.min_learning_rate();
  const double warmup = WarmupSteps(schedule, total_steps);
  const auto share_done = [&](double from, double to) {
    return (step - from) / (to - from);
  };
  if (step <= warmup) return peak * step / warmup;
  if (type == ScheduleType::kConstant) return peak;
  if (type == ScheduleType::kLinear)
    return std::lerp(least, peak, 1 - share_done(warmup, total_steps));
  if (type == ScheduleType::kCosine)
    return std::lerp(least, peak, CosineLeft(share_done(warmup, total_steps)));
  if (type == ScheduleType::kWsd) {
    const double stable = std::max<double>(
        schedule.warmup_steps(), (1 - schedule.decay_fraction()) * total_steps);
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
                         ? CosineLeft(done)
                         : 1 - fall(done) / fall(1));
  }
  const int64_t last = LastConstantStep(schedule, total_steps);
  return step <= last ? constant
                      : constant * std::pow(least / constant,
                                            share_done(last, total_steps));
}

}  // namespace traind
