#ifndef WORKER_TRAIN_TRAIN_STATE_H_
#define WORKER_TRAIN_TRAIN_STATE_H_

#include <cstdint>
#include <span>

#include "common/base/status.h"
#include "traind/v1/checkpoint.pb.h"

namespace traind {

// Says how far a job has come. It lives in the manifest that a checkpoint
// stores, so a resume restores all of it. All ranks have the same state, apart
// from its timings.
class TrainState {
 public:
  // Starts a new job.
  TrainState() = default;
  explicit TrainState(v1::Manifest checkpoint);

  v1::Manifest& manifest() { return manifest_; }
  const v1::Manifest& manifest() const { return manifest_; }
  v1::Summary& summary() { return *manifest_.mutable_summary(); }
  const v1::Summary& summary() const { return manifest_.summary(); }

  // Returns the number of steps taken.
  int64_t step() const { return manifest_.step(); }
  int64_t total_steps() const { return summary().steps(); }
  // Returns true once the last step is taken and reported.
  bool finished() const {
    return step() == total_steps() && !has_unreported_step();
  }

  // Sets the length of the job, which changes with the mix of its data. The
  // rest of the learning rate's schedule is then stretched over the remaining
  // steps, so that the rate does not jump.
  void SetTotalSteps(int64_t steps);
  // Returns the number of steps that the schedule was made for.
  int64_t schedule_steps() const;
  // Returns the point among those steps that `step` corresponds to.
  double SchedulePosition(int64_t step) const;

  // Counts one more step, and adds its metrics to the summary. `positions` are
  // those of its samples, and are recorded if the step was skipped. It fails if
  // too many steps in a row were skipped.
  absl::Status AddStep(v1::StepMetrics metrics, int64_t rows,
                       std::span<const int64_t> positions);

  // A step stays unreported until its evaluation is done. A stop can put that
  // off until the next attempt.
  bool has_unreported_step() const { return manifest_.has_unreported_step(); }
  v1::StepMetrics& unreported_step() {
    return *manifest_.mutable_unreported_step();
  }
  v1::StepMetrics TakeUnreportedStep();

 private:
  v1::Manifest manifest_;
};

}  // namespace traind

#endif  // WORKER_TRAIN_TRAIN_STATE_H_
