#include "worker/train/monitor.h"

#include <algorithm>
#include <cmath>
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/base/text.h"
#include "common/spec/spec.h"

namespace traind {
namespace {

// JSON has no infinity.
double Perplexity(const SetScore& score) {
  return score.of_preferences ? score.of_preferences->perplexity()
                              : std::exp(std::min(score.loss, 700.0));
}

void NoteRewards(const v1::Score& score, v1::HeldOutLoss& entry) {
  entry.set_reward_accuracy(score.reward_accuracy());
  if (score.has_reward_margin()) entry.set_reward_margin(score.reward_margin());
  if (score.has_chosen_reward()) entry.set_chosen_reward(score.chosen_reward());
  if (score.has_rejected_reward())
    entry.set_rejected_reward(score.rejected_reward());
}

// `entry` is a HeldOutLoss or a Score.
void NoteAccuracy(const SetScore& score, auto& entry) {
  if (!score.accuracy) return;
  entry.set_token_accuracy(score.accuracy->by_token);
  entry.set_example_accuracy(score.accuracy->by_example);
}

std::string TaskToGoBy(const Evaluation& evaluation, const v1::EvalSpec& eval) {
  return MonitoredTask(
      eval, !std::ranges::all_of(evaluation.sets, &SetScore::replayed));
}

// A task's score counts with its sign changed, so that less is always better.
double MonitoredLoss(const Evaluation& evaluation, const v1::EvalSpec& eval) {
  const Scores& scores = evaluation.sets;
  if (const std::string task = TaskToGoBy(evaluation, eval); !task.empty())
    return -evaluation.tasks.by_name.at(task).value();
  const std::string& name = eval.monitor();
  const bool all_replayed = std::ranges::all_of(scores, &SetScore::replayed);
  double sum = 0;
  int count = 0;
  for (const SetScore& score : scores) {
    if (name.empty() ? score.replayed != all_replayed : score.name != name)
      continue;
    sum += score.loss;
    ++count;
  }
  return sum / count;
}

std::string DescribeSets(const Scores& scores, std::string_view when) {
  return absl::StrCat(
      "Held-out loss ", when, ": ",
      absl::StrJoin(scores, ", ", [](std::string* line, const SetScore& score) {
        absl::StrAppendFormat(line, "%s %.4f (perplexity %.4g", score.name,
                              score.loss, Perplexity(score));
        if (score.accuracy) {
          absl::StrAppend(
              line, ", token accuracy ", FormatShare(score.accuracy->by_token),
              ", example accuracy ", FormatShare(score.accuracy->by_example));
        }
        if (score.of_preferences) {
          absl::StrAppend(line, ", reward accuracy ",
                          FormatShare(score.of_preferences->reward_accuracy()));
        }
        *line += ")";
      }));
}

}  // namespace

std::vector<std::string> Describe(const Evaluation& evaluation,
                                  std::string_view when) {
  std::vector<std::string> lines;
  if (!evaluation.sets.empty())
    lines.push_back(DescribeSets(evaluation.sets, when));
  for (const auto& [name, score] : evaluation.tasks.by_name) {
    lines.push_back(absl::StrFormat(
        "Task %s %s: %s %.1f%% +- %.1f%% on %d example%s", name, when,
        score.metric(), 100 * score.value(), 100 * score.standard_error(),
        score.examples(), score.examples() == 1 ? "" : "s"));
  }
  return lines;
}

void NoteStart(const Evaluation& evaluation, v1::Summary& summary) {
  const auto& [tasks, answers] = evaluation.tasks;
  for (const auto& [name, score] : tasks)
    *(*summary.mutable_tasks())[name].mutable_before() = score;
  summary.mutable_sample_answers_before()->Assign(answers.begin(),
                                                  answers.end());
  for (const SetScore& score : evaluation.sets) {
    v1::HeldOutLoss& entry = (*summary.mutable_eval())[score.name];
    entry.set_before(score.loss);
    entry.set_perplexity_before(Perplexity(score));
    entry.set_replayed(score.replayed);
    if (!score.accuracy) continue;
    entry.set_token_accuracy_before(score.accuracy->by_token);
    entry.set_example_accuracy_before(score.accuracy->by_example);
  }
}

void NoteLatest(const Evaluation& evaluation, const v1::ReplaySpec& replay,
                v1::Summary& summary) {
  const auto& [tasks, answers] = evaluation.tasks;
  for (const auto& [name, score] : tasks)
    *(*summary.mutable_tasks())[name].mutable_after() = score;
  summary.mutable_sample_answers()->Assign(answers.begin(), answers.end());
  summary.clear_forgetting();
  for (const SetScore& score : evaluation.sets) {
    v1::HeldOutLoss& entry = (*summary.mutable_eval())[score.name];
    entry.set_after(score.loss);
    entry.set_perplexity_after(Perplexity(score));
    NoteAccuracy(score, entry);
    if (score.of_preferences) NoteRewards(*score.of_preferences, entry);
    if (!score.replayed) continue;
    const double rise =
        (score.loss - entry.before()) / std::max(entry.before(), 1e-9);
    if (!summary.has_forgetting() || rise > summary.forgetting())
      summary.set_forgetting(rise);
  }
  if (IsAuto(replay.fraction()))
    summary.set_forgetting_within_budget(summary.forgetting() <=
                                         replay.max_forgetting());
}

void NoteInStep(const Evaluation& evaluation, v1::StepMetrics& step) {
  const auto& [tasks, answers] = evaluation.tasks;
  step.mutable_tasks()->insert(tasks.begin(), tasks.end());
  step.mutable_sample_answers()->Assign(answers.begin(), answers.end());
  for (const SetScore& score : evaluation.sets) {
    v1::Score& entry = (*step.mutable_eval())[score.name];
    if (score.of_preferences) entry = *score.of_preferences;
    entry.set_loss(score.loss);
    entry.set_perplexity(Perplexity(score));
    NoteAccuracy(score, entry);
  }
}

std::string MonitoredTask(const v1::EvalSpec& eval, bool holds_out_new_data) {
  for (const v1::TaskSpec& task : eval.tasks()) {
    if (eval.monitor().empty() ? !holds_out_new_data
                               : task.name() == eval.monitor())
      return task.name();
  }
  return "";
}

Verdict Judge(const Evaluation& evaluation, const v1::EvalSpec& eval,
              v1::Manifest& state) {
  const bool by_task = !TaskToGoBy(evaluation, eval).empty();
  if (!by_task && evaluation.sets.empty()) return {};
  const double loss = MonitoredLoss(evaluation, eval);
  // A model may learn for long before its first right answer, so a task counts
  // only from then on.
  const bool first =
      !state.has_standing() || (by_task && state.standing().least_loss() == 0);
  v1::Standing& standing = *state.mutable_standing();
  const bool best = first || loss < standing.least_loss();
  if (best) standing.set_least_loss(loss);
  const bool gain = first || loss < standing.loss_to_beat() -
                                        eval.early_stopping().min_delta();
  if (gain) standing.set_loss_to_beat(loss);
  standing.set_evaluations_without_gain(
      gain ? 0 : standing.evaluations_without_gain() + 1);
  return {best,
          eval.has_early_stopping() && standing.evaluations_without_gain() >=
                                           eval.early_stopping().patience()};
}

bool GainedNothing(const Evaluation& evaluation, const v1::EvalSpec& eval,
                   const v1::Summary& summary) {
  Evaluation before = evaluation;
  for (SetScore& score : before.sets)
    score.loss = summary.eval().at(score.name).before();
  if (const std::string task = TaskToGoBy(evaluation, eval); !task.empty()) {
    if (!summary.tasks().at(task).has_before()) return false;
    before.tasks.by_name[task] = summary.tasks().at(task).before();
  }
  return MonitoredLoss(evaluation, eval) >= MonitoredLoss(before, eval);
}

}  // namespace traind
