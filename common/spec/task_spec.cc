#include "common/spec/task_spec.h"

#include <algorithm>
#include <utility>

#include "common/spec/source_spec.h"

namespace traind {
namespace {

std::string NameOf(const std::string& key, std::string field) {
  if (key == "--") std::ranges::replace(field, '_', '-');
  return key + field;
}

void CheckAnswerKeys(const std::string& key, const v1::TaskSpec& task,
                     Checker& check) {
  for (const auto& [field, given] :
       {std::pair("pattern", !task.pattern().empty()),
        {"match", !task.match().empty()},
        {"ignore", !task.ignore().empty()},
        {"ignore_case", task.ignore_case()},
        {"stop", !task.stop().empty()},
        {"max_tokens", task.has_max_tokens()}}) {
    check.Require(!given || task.metric() == kExactMatch, NameOf(key, field),
                  "applies only to the metric exact_match");
  }
  check.OneOfOrUnset(key + "match", task.match(), {"first", "last"});
  check.Require(task.match().empty() || !task.pattern().empty(), key + "match",
                "needs a pattern");
  for (const std::string& text : task.stop())
    check.Require(!text.empty(), key + "stop", "has an empty text");
  if (task.has_max_tokens())
    check.Between(NameOf(key, "max_tokens"), task.max_tokens(), 1, 1 << 24);
}

}  // namespace

v1::SourceSpec SourceOf(const v1::TaskSpec& task) {
  v1::SourceSpec source;
  source.set_path(task.path());
  source.set_name(task.name());
  source.set_subset(task.subset());
  source.set_split(task.split());
  if (task.has_encoding()) source.set_encoding(task.encoding());
  if (task.has_columns()) *source.mutable_columns() = task.columns();
  source.set_prompt(task.prompt());
  source.set_response(task.response());
  return source;
}

void FillTask(v1::TaskSpec& task) {
  if (task.metric().empty()) task.set_metric(kExactMatch);
  if (task.metric() != kExactMatch) return;
  if (!task.has_max_tokens()) task.set_max_tokens(kDefaultAnswerTokens);
  if (!task.pattern().empty() && task.match().empty()) task.set_match("first");
}

void CheckTask(const std::string& key, const v1::TaskSpec& task,
               Checker& check) {
  CheckSource(key, SourceOf(task), check);
  if (task.has_limit()) check.Positive(key + "limit", task.limit());
  check.Require(!task.normalize() || task.metric() == kChoice,
                key + "normalize", "applies only to the metric choice");
  check.Require(!task.raw() || task.system().empty(), key + "system",
                "needs a chat template, which `raw` turns off");
  CheckAnswerKeys(key, task, check);
  if (task.metric() == kLoss) return;
  const v1::Columns& columns = task.columns();
  check.Require(
      columns.text().empty() && columns.input_ids().empty() &&
          columns.chosen().empty() && columns.label().empty(),
      key + "columns",
      "must name a question and its answer, as `prompt` and `response` do");
  check.Require(task.metric() != kChoice ||
                    (columns.messages().empty() && columns.reasoning().empty()),
                key + "columns",
                "the metric choice takes neither `messages` nor `reasoning`");
}

}  // namespace traind
