#include "server/mlflow/entries.h"

#include <algorithm>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/proto_json.h"
#include "common/base/sha256.h"
#include "common/base/version.h"
#include "common/http/json.h"
#include "common/job/step_values.h"

namespace traind {
namespace {

constexpr size_t kMaxKeyBytes = 250;
constexpr size_t kMaxValueBytes = 6000;
constexpr size_t kDigestDigits = 8;

// MLflow takes few characters in a key, and only a path in its normal form. A
// key that has to change ends in a digest, so that no two become one.
std::string KeyFor(const std::string& name) {
  std::string key = name;
  std::ranges::replace_if(
      key,
      [](char c) {
        return !absl::ascii_isalnum(c) && !absl::StrContains("_-. /", c);
      },
      '_');
  std::vector<std::string> parts = absl::StrSplit(key, '/');
  for (std::string& part : parts) {
    if (part.empty() || part == "." || part.starts_with(".."))
      part.insert(0, "_");
  }
  key = absl::StrJoin(parts, "/");
  if (key == name && key.size() <= kMaxKeyBytes) return key;
  return absl::StrCat(key.substr(0, kMaxKeyBytes - kDigestDigits - 1), "-",
                      Sha256::Of(name).substr(0, kDigestDigits));
}

std::string Shortened(std::string text) {
  if (text.size() <= kMaxValueBytes) return text;
  size_t end = kMaxValueBytes - 3;
  // The cut must not split a character.
  while (end > 0 && (text[end] & 0xC0) == 0x80) --end;
  return text.substr(0, end) + "...";
}

// Calls `take` with each value and its path. A list of plain values counts as
// one value.
void Flatten(const Json& json, const std::string& path, const char* separator,
             absl::FunctionRef<void(const std::string&, const Json&)> take) {
  if (json.is_object() ||
      (json.is_array() && std::ranges::any_of(json, &Json::is_object))) {
    for (const auto& [key, value] : json.items()) {
      Flatten(value, absl::StrCat(path, path.empty() ? "" : separator, key),
              separator, take);
    }
  } else if (!json.is_array() || !json.empty()) {
    take(path, json);
  }
}

// MLflow groups its charts by what comes before a slash. So `eval.NAME.loss`
// becomes `eval/NAME/loss`, and any dots inside NAME stay.
std::string WithSlashes(std::string name) {
  for (const size_t dot : {name.find('.'), name.rfind('.')}) {
    if (dot != std::string::npos) name[dot] = '/';
  }
  return name;
}

// Returns the points of a step that holds no more than an evaluation.
MetricPoints EvaluationIn(const v1::StepMetrics& step, int64_t time) {
  MetricPoints points = PointsOf(step, time);
  std::erase_if(points, [](const MetricPoint& point) {
    return !point.key.starts_with("eval/");
  });
  return points;
}

}  // namespace

Texts ParametersOf(v1::JobSpec spec) {
  spec.clear_name();
  spec.clear_tags();
  spec.clear_report();
  Texts parameters;
  Flatten(Json::parse(ToJson(spec)), "", ".",
          [&](const std::string& path, const Json& value) {
            const std::string text =
                value.is_string() ? value.get<std::string>() : Serialize(value);
            if (!text.empty()) parameters[KeyFor(path)] = Shortened(text);
          });
  return parameters;
}

Texts TagsOf(const v1::Job& job, const std::string& shown_owner) {
  Texts tags = {
      {"mlflow.user", shown_owner.empty() ? job.owner() : shown_owner},
      {"mlflow.source.name", "traind"},
      {"mlflow.source.type", "JOB"},
      {"traind.version", std::string(kVersion)},
      {"traind.job_id", job.id()},
      {"traind.output_dir", job.output_dir()}};
  if (!job.name().empty()) tags["mlflow.runName"] = job.name();
  if (!job.last_failure().empty())
    tags["traind.last_failure"] = Shortened(job.last_failure());
  for (const std::string& tag : job.spec().tags()) {
    const std::pair<std::string, std::string> pair =
        absl::StrSplit(tag, absl::MaxSplits('=', 1));
    const bool is_pair = !pair.first.empty() && !pair.second.empty();
    const bool is_reserved = absl::StartsWithIgnoreCase(tag, "mlflow.") ||
                             absl::StartsWithIgnoreCase(tag, "traind.");
    const std::string name = is_pair ? pair.first : tag;
    const std::string key = KeyFor(is_reserved ? "tag." + name : name);
    // A tag that its key does not show is kept whole in the value.
    const std::string value = is_pair ? pair.second : key == tag ? "true" : tag;
    if (const auto [entry, is_new] = tags.try_emplace(key, value); !is_new)
      entry->second = Shortened(absl::StrCat(entry->second, ",", value));
  }
  return tags;
}

std::string TagForChanged(const std::string& parameter) {
  return KeyFor("traind.changed." + parameter);
}

MetricPoints PointsOf(const v1::StepMetrics& step, int64_t time) {
  MetricPoints points;
  for (const auto& [name, value] : ValuesOf(step)) {
    if (value && name != "step")
      points.push_back({KeyFor(WithSlashes(name)), *value, step.step(), time});
  }
  return points;
}

MetricPoints PointsOf(const v1::Outline& outline, int64_t time) {
  v1::StepMetrics step;
  *step.mutable_tasks() = outline.tasks();
  for (const auto& [name, loss] : outline.eval()) {
    // A set that was added at a resume has no loss before training.
    if (loss.perplexity_before() == 0) continue;
    v1::Score& score = (*step.mutable_eval())[name];
    score.set_loss(loss.before());
    score.set_perplexity(loss.perplexity_before());
    if (!loss.has_token_accuracy_before()) continue;
    score.set_token_accuracy(loss.token_accuracy_before());
    score.set_example_accuracy(loss.example_accuracy_before());
  }
  return EvaluationIn(step, time);
}

MetricPoints PointsOf(const v1::Summary& summary, int64_t time) {
  v1::StepMetrics step;
  step.set_step(summary.best_step() > 0 ? summary.best_step()
                                        : summary.steps());
  for (const auto& [name, task] : summary.tasks())
    (*step.mutable_tasks())[name] = task.after();
  for (const auto& [name, loss] : summary.eval()) {
    v1::Score& score = (*step.mutable_eval())[name];
    score.set_loss(loss.after());
    score.set_perplexity(loss.perplexity_after());
    if (!loss.has_token_accuracy()) continue;
    score.set_token_accuracy(loss.token_accuracy());
    score.set_example_accuracy(loss.example_accuracy());
  }
  MetricPoints points = EvaluationIn(step, time);
  v1::Summary numbers = summary;
  numbers.clear_sample_answers();
  numbers.clear_sample_answers_before();
  Flatten(Json::parse(ToJson(numbers)), "summary", "/",
          [&](const std::string& path, const Json& value) {
            if (!value.is_number() && !value.is_boolean()) return;
            points.push_back({KeyFor(path),
                              value.is_number()
                                  ? value.get<double>()
                                  : static_cast<double>(value.get<bool>()),
                              summary.steps(), time});
          });
  return points;
}

}  // namespace traind
