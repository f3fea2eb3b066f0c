#include "common/job/chosen_ancestor.h"

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/proto_json.h"
#include "common/fs/disk.h"
#include "common/job/job_score.h"
#include "common/job/manifest.h"
#include "common/job/output_folder.h"
#include "common/spec/step_keys.h"

namespace traind {
namespace {

constexpr size_t kMostListedSteps = 40;

// `last` is what the folder gives without a choice.
std::string ListSteps(const OutputFolder& output, const Ancestor& last) {
  std::set<int64_t> steps;
  if (HoldsModel(last.model)) steps.insert(last.manifest.step());
  for (const Path& checkpoint : output.ListCheckpoints())
    steps.insert(OutputFolder::StepOf(checkpoint));
  if (steps.empty()) return "it has none";
  std::vector<std::string> words;
  words.reserve(steps.size());
  for (const int64_t step : steps) words.push_back(absl::StrCat(step));
  if (words.size() > kMostListedSteps) {
    const auto gap = words.erase(words.begin() + kMostListedSteps / 2,
                                 words.end() - kMostListedSteps / 2);
    words.insert(gap, "...");
  }
  return absl::StrCat(words.size() == 1 ? "it has step " : "it has steps ",
                      absl::StrJoin(words, ", "));
}

// Returns the step that `eval.keep_best` would have kept up to `manifest`, or 0
// if the metrics have no evaluation.
absl::StatusOr<int64_t> BestInMetrics(const OutputFolder& output,
                                      const v1::Manifest& manifest) {
  if (!Exists(output.metrics())) return 0;
  // It is not mapped, as a job that resumes may shorten it.
  ASSIGN_OR_RETURN(const std::string text, ReadFile(output.metrics()));
  int64_t best_step = 0;
  std::optional<JobScore> best;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    // Few of the lines have an evaluation, and parsing them all would be slow.
    if (!absl::StrContains(line, R"("eval":{")") &&
        !absl::StrContains(line, R"("tasks":{")"))
      continue;
    v1::StepMetrics step;
    if (!FromJson(line, step).ok() || step.step() > manifest.step()) continue;
    std::optional<JobScore> score = ScoreOf(manifest.spec(), step);
    // A task counts only from its first right answer on.
    if (score && (!best || score->cost() < best->cost() ||
                  (best->higher_is_better && best->value == 0))) {
      best = std::move(score);
      best_step = step.step();
    }
  }
  return best_step;
}

absl::StatusOr<Ancestor> Find(const Path& path, std::string_view choice) {
  ASSIGN_OR_RETURN(Ancestor last, FindAncestor(path, /*pre_anneal=*/false));
  const OutputFolder output(path.has_filename() ? path : path.parent_path());
  const std::string name = output.root().string();
  if (last.manifest_folder.empty())
    return Failure(name, " has no checkpoints of a traind job to choose from");
  const std::optional<int64_t> named = StepNamedBy(choice);
  int64_t step = named.value_or(last.manifest.summary().best_step());
  if (step != last.manifest.step() && HoldsModel(output.root())) {
    return Failure(name, " is the model of step ", last.manifest.step(),
                   "; name its job's output folder to choose another");
  }
  if (step == 0) {
    ASSIGN_OR_RETURN(step, BestInMetrics(output, last.manifest));
  }
  if (step == 0) {
    return Failure(name,
                   " has no best checkpoint, as its job recorded no evaluation "
                   "between steps; train with eval.keep_best: true, or choose "
                   "a step: ",
                   ListSteps(output, last));
  }
  if (step == last.manifest.step()) return last;
  for (const Path& checkpoint : output.ListCheckpoints()) {
    if (OutputFolder::StepOf(checkpoint) == step)
      return FindAncestor(checkpoint, /*pre_anneal=*/false);
  }
  return Failure(
      name, " has no checkpoint of step ", step,
      named ? "" : ", whose evaluation was the best", "; ",
      ListSteps(output, last),
      named ? "; checkpoint.keep_all makes a job keep all that it saves"
            : "; eval.keep_best: true makes a job keep the best");
}

}  // namespace

bool ChoosesCheckpoint(std::string_view choice) {
  return !choice.empty() && choice != kLastCheckpoint;
}

absl::StatusOr<Ancestor> FindChosenAncestor(const Path& path,
                                            std::string_view choice) {
  if (!ChoosesCheckpoint(choice) || choice == kPreAnnealCheckpoint)
    return FindAncestor(path, choice == kPreAnnealCheckpoint);
  return WatchingDisk([&] { return Find(path, choice); });
}

}  // namespace traind
