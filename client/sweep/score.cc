#include "client/sweep/score.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"

namespace traind {
namespace {

// Returns true if the held-out set of this name is not of replayed data.
bool IsOfNewData(const v1::DataSpec& data, const std::string& name) {
  const auto named = [&](const v1::SourceSpec& source) {
    return source.name() == name;
  };
  return std::ranges::any_of(data.train(), named) ||
         std::ranges::any_of(data.eval(), named);
}

}  // namespace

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

std::optional<JobScore> ScoreOf(const v1::JobSpec& spec,
                                const v1::StepMetrics& step) {
  std::map<std::string, double> losses;
  for (const auto& [name, score] : step.eval()) losses[name] = score.loss();
  std::string name = spec.eval().monitor();
  const auto is_new = [&](const auto& set) {
    return IsOfNewData(spec.data(), set.first);
  };
  if (name.empty() && std::ranges::none_of(losses, is_new) &&
      !spec.eval().tasks().empty())
    name = spec.eval().tasks(0).name();
  if (const auto task = step.tasks().find(name); task != step.tasks().end()) {
    return JobScore{absl::StrCat(task->second.metric(), " of ", name),
                    task->second.value(), /*higher_is_better=*/true};
  }
  std::map<std::string, double> counted = losses;
  std::erase_if(counted, [&](const auto& set) {
    return name.empty() ? !is_new(set) : set.first != name;
  });
  if (counted.empty() && name.empty()) counted = losses;
  if (counted.empty()) return std::nullopt;
  double sum = 0;
  for (const auto& [set, loss] : counted) sum += loss;
  return JobScore{name.empty() ? "held-out loss" : "held-out loss of " + name,
                  sum / counted.size()};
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
