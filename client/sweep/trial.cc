#include "client/sweep/trial.h"

#include "absl/strings/str_cat.h"
#include "common/job/step_values.h"

namespace traind {
namespace {

std::map<std::string, double> MainResults(const v1::StepMetrics& step) {
  std::map<std::string, double> results;
  for (const auto& [name, score] : step.eval()) {
    results[absl::StrCat(kEvalPrefix, name, ".loss")] = score.loss();
    if (score.has_reward_accuracy()) {
      results[absl::StrCat(kEvalPrefix, name, ".reward_accuracy")] =
          score.reward_accuracy();
    }
  }
  for (const auto& [name, task] : step.tasks())
    results[ColumnOfTask(name, task)] = task.value();
  return results;
}

}  // namespace

void Trial::Add(const v1::StepMetrics& step) {
  if (const std::optional<JobScore> found = ScoreOf(job.spec(), step)) {
    evaluations[step.step()] = *found;
    evaluated = MainResults(step);
  }
}

void Trial::Conclude() {
  if (job.state() == v1::Job::SUCCEEDED) {
    const v1::StepMetrics last = FinalEvaluation(job.summary());
    score = ScoreOf(job.spec(), last);
    evaluated = MainResults(last);
  } else if (job.state() != v1::Job::FAILED && !evaluations.empty()) {
    score = evaluations.rbegin()->second;
  }
}

}  // namespace traind
