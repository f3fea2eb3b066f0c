#ifndef WORKER_DEVICE_PHASE_CLOCK_H_
#define WORKER_DEVICE_PHASE_CLOCK_H_

#include <array>
#include <memory>
#include <vector>
#include "traind/v1/job.pb.h"
#include "worker/device/device.h"

namespace traind {

// Adds up a step's time by phase, as the device spends it.
class PhaseClock {
 public:
  enum Phase { kData, kForward, kBackward, kReduce, kOptimizer, kPhases };

  explicit PhaseClock(Device& device) : timeline_(device.OpenTimeline()) {}

  // Counts the work that is queued from now on as part of `phase`.
  void Enter(Phase phase) {
    if (!entered_.empty() && entered_.back() == phase) return;
    timeline_->Mark();
    entered_.push_back(phase);
  }

  // Waits for the device, and returns the seconds of each phase. The clock can
  // then time another step.
  v1::PhaseSeconds Stop() {
    timeline_->Mark();
    const std::vector<double> intervals = timeline_->TakeIntervals();
    std::array<double, kPhases> sums{};
    for (size_t i = 0; i < entered_.size(); ++i)
      sums[entered_[i]] += intervals[i];
    entered_.clear();
    v1::PhaseSeconds seconds;
    seconds.set_data(sums[kData]);
    seconds.set_forward(sums[kForward]);
    seconds.set_backward(sums[kBackward]);
    seconds.set_reduce(sums[kReduce]);
    seconds.set_optimizer(sums[kOptimizer]);
    return seconds;
  }

 private:
  std::unique_ptr<Timeline> timeline_;
  std::vector<Phase> entered_;
};

}  // namespace traind

#endif  // WORKER_DEVICE_PHASE_CLOCK_H_
