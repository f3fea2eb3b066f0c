#include "client/sweep/score.h"

#include <algorithm>

namespace traind {
bool MayBeEvaluated(const v1::JobSpec& spec) {
  const auto holds_out = [](const v1::SourceSpec& source) {
    return source.eval_fraction() > 0;
  };
  const v1::ReplaySpec& replay = spec.replay();
  return !spec.eval().tasks().empty() || !spec.data().eval().empty() ||
         !replay.eval().empty() || !replay.from().empty() ||
         replay.has_generate() ||
         std::ranges::any_of(spec.data().train(), holds_out) ||
         std::ranges::any_of(replay.sources(), holds_out);
}

v1::StepMetrics FinalEvaluation(const v1::Summary& summary) {
  v1::StepMetrics step;
  for (const auto& [name, loss] : summary.eval()) {
    v1::Score& score = (*step.mutable_eval())[name];
    score.set_loss(loss.after());
    if (loss.has_reward_accuracy())
      score.set_reward_accuracy(loss.reward_accuracy());
  }
  for (const auto& [name, task] : summary.tasks())
    (*step.mutable_tasks())[name] = task.after();
  return step;
}

void FinalTrainingLoss::Add(const v1::StepMetrics& step) {
  if (10 * step.step() <= 9 * steps_ || step.skipped()) return;
  sum_ += step.loss();
  ++count_;
}

std::optional<JobScore> FinalTrainingLoss::score() const {
  if (count_ == 0) return std::nullopt;
  return JobScore{"training loss", sum_ / count_};
}

}  // namespace traind
