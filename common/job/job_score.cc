#include "common/job/job_score.h"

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

}  // namespace traind
