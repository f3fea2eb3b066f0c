#include "worker/train/train_state.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "worker/train/verdict.h"

namespace traind {
namespace {

constexpr int64_t kMaxSkipsInARow = 10;

void AddUpTimes(const v1::StepMetrics& step, v1::Summary& summary) {
  v1::PhaseSeconds& sum = *summary.mutable_phase_seconds();
  const v1::PhaseSeconds& more = step.phase_seconds();
  sum.set_data(sum.data() + more.data());
  sum.set_forward(sum.forward() + more.forward());
  sum.set_backward(sum.backward() + more.backward());
  sum.set_reduce(sum.reduce() + more.reduce());
  sum.set_optimizer(sum.optimizer() + more.optimizer());
  sum.set_report(sum.report() + more.report());
  summary.set_train_seconds(summary.train_seconds() + step.step_seconds());
  // The summary has no share yet if an earlier release wrote its checkpoint.
  const double weight = summary.share_of_peak() > 0
                            ? step.step_seconds() / summary.train_seconds()
                            : 1;
  summary.set_share_of_peak(
      std::lerp(summary.share_of_peak(), step.share_of_peak(), weight));
}

void AddUp(const v1::StepMetrics& step, v1::Summary& sum) {
  sum.set_samples(sum.samples() + step.samples());
  sum.set_replay_samples(sum.replay_samples() + step.replay_samples());
  sum.set_tokens(sum.tokens() + step.tokens());
  sum.set_trained_tokens(sum.trained_tokens() + step.trained_tokens());
  sum.set_replay_trained_tokens(sum.replay_trained_tokens() +
                                step.replay_trained_tokens());
  AddUpTimes(step, sum);
  sum.set_skipped_steps(sum.skipped_steps() + step.skipped());
  if (!step.skipped()) NoteTrainingLoss(step, sum);
}

}  // namespace

TrainState::TrainState(v1::Manifest checkpoint)
    : manifest_(std::move(checkpoint)) {
  manifest_.clear_files();
}

void TrainState::SetTotalSteps(int64_t steps) {
  if (step() > 0 && steps != total_steps()) {
    v1::Stretch stretch;
    stretch.set_planned_steps(schedule_steps());
    stretch.set_step(step());
    stretch.set_position(SchedulePosition(step()));
    *manifest_.mutable_stretch() = stretch;
  }
  summary().set_steps(steps);
}

int64_t TrainState::schedule_steps() const {
  return manifest_.has_stretch() ? manifest_.stretch().planned_steps()
                                 : total_steps();
}

double TrainState::SchedulePosition(int64_t step) const {
  if (!manifest_.has_stretch()) return step;
  const v1::Stretch& stretch = manifest_.stretch();
  const double steps_left =
      std::max<int64_t>(1, total_steps() - stretch.step());
  return std::lerp(stretch.position(), 1.0 * schedule_steps(),
                   (step - stretch.step()) / steps_left);
}

absl::Status TrainState::AddStep(v1::StepMetrics metrics, int64_t rows,
                                 std::span<const int64_t> positions) {
  manifest_.set_step(step() + 1);
  manifest_.set_rows(manifest_.rows() + rows);
  metrics.set_step(step());
  AddUp(metrics, summary());
  const int64_t skips =
      metrics.skipped() ? manifest_.skipped_in_a_row() + 1 : 0;
  manifest_.set_skipped_in_a_row(skips);
  unreported_step() = std::move(metrics);
  if (skips == 0) return absl::OkStatus();
  manifest_.mutable_stream()->mutable_skipped()->mutable_positions()->Add(
      positions.begin(), positions.end());
  if (skips < std::min(kMaxSkipsInARow, total_steps())) return absl::OkStatus();
  return Failure(
      "training diverged: the loss or gradient has not been finite since step ",
      step() - skips + 1, "; lower trainer.learning_rate");
}

v1::StepMetrics TrainState::TakeUnreportedStep() {
  v1::StepMetrics metrics = std::move(unreported_step());
  manifest_.clear_unreported_step();
  return metrics;
}

}  // namespace traind
