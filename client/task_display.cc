#include "client/task_display.h"

#include <map>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "common/base/escape.h"
#include "common/base/text.h"

namespace traind {
namespace {

std::string Shortened(std::string_view text, size_t bytes) {
  std::string line = EscapeLine(text);
  if (line.size() <= bytes) return line;
  // A character of UTF-8 is not cut in two.
  while (bytes > 0 && (line[bytes] & 0xc0) == 0x80) --bytes;
  return line.substr(0, bytes) + "...";
}

std::string WithVerdict(std::string text, const v1::SampleAnswer& answer) {
  if (answer.has_correct()) text += answer.correct() ? " (right)" : " (wrong)";
  return text;
}

std::string Labelled(std::string_view label, std::string_view text) {
  return absl::StrFormat(
      "%-10s%s\n", label,
      absl::StrReplaceAll(EscapeText(text), {{"\n", "\n          "}}));
}

std::string FormatScores(const v1::Summary& summary) {
  if (summary.tasks().empty()) return "";
  std::vector<std::vector<std::string>> table = {
      {"TASK", "METRIC", "BEFORE", "AFTER", "STANDARD ERROR", "EXAMPLES"}};
  for (const auto& [name, task] : std::map<std::string, v1::TaskResult>(
           summary.tasks().begin(), summary.tasks().end())) {
    const v1::TaskScore& after = task.after();
    table.push_back(
        {name, after.metric(),
         task.has_before() ? FormatShare(task.before().value()) : "-",
         FormatShare(after.value()), FormatShare(after.standard_error()),
         absl::StrCat(after.examples())});
  }
  return "\n" + FormatTable(table);
}

}  // namespace

std::string FormatTasks(const v1::Summary& summary) {
  std::string text = FormatScores(summary);
  for (const v1::SampleAnswer& after : summary.sample_answers()) {
    absl::StrAppend(&text, "\n", Labelled("Prompt", after.prompt()));
    if (after.has_correct()) text += Labelled("Expected", after.expected());
    for (const v1::SampleAnswer& before : summary.sample_answers_before()) {
      if (before.prompt() != after.prompt() || before.task() != after.task())
        continue;
      text += Labelled("Before", WithVerdict(before.answer(), before));
      break;
    }
    text += Labelled("After", WithVerdict(after.answer(), after));
  }
  return text;
}

std::string FormatTaskScores(const v1::StepMetrics& step) {
  std::string text;
  for (const auto& [name, score] : std::map<std::string, v1::TaskScore>(
           step.tasks().begin(), step.tasks().end()))
    absl::StrAppend(&text, "  ", name, " ", FormatShare(score.value()));
  return text;
}

std::string FormatAnswerBriefly(const v1::SampleAnswer& answer) {
  return WithVerdict(absl::StrCat(Shortened(answer.prompt(), 40), " -> ",
                                  Shortened(answer.answer(), 100)),
                     answer);
}

}  // namespace traind
