#include <unistd.h>
#include <iostream>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "client/commands.h"
#include "client/display.h"
#include "client/metrics_view.h"
#include "common/base/proto_json.h"
#include "common/job/output_folder.h"

namespace traind {
namespace {

using OnStep = std::function<void(const v1::StepMetrics&)>;

constexpr int kPlotRows = 16;

absl::Status ReadFolder(const Path& folder, int points, const OnStep& on_step) {
  const Path path = OutputFolder(folder).metrics();
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  // A running job may be in the middle of a line.
  std::vector<std::string_view> lines = absl::StrSplit(file.bytes(), '\n');
  lines.pop_back();
  const int64_t count =
      points > 0 ? std::min<int64_t>(points, lines.size()) : lines.size();
  for (int64_t i = 1; i <= count; ++i) {
    const int64_t line = (i * std::ssize(lines) + count - 1) / count;
    v1::StepMetrics step;
    if (!FromJson(lines[line - 1], step).ok())
      return Failure(path.string(), ":", line, ": expected a step's metrics");
    on_step(step);
  }
  return absl::OkStatus();
}

absl::Status ReadSteps(const Invocation& invocation, const OnStep& on_step) {
  // `download` names its folder after the job, which may have gone on since.
  const bool is_path = absl::StrContains(invocation.job, '/');
  const bool is_id =
      invocation.job.find_first_not_of("0123456789abcdef") == std::string::npos;
  if (is_path ||
      (IsFolder(invocation.job) && (!is_id || invocation.config.empty())))
    return ReadFolder(invocation.job, invocation.points, on_step);
  ASSIGN_OR_RETURN(const std::unique_ptr<Client> client, Connect(invocation));
  return client->ReadMetrics(invocation.job, invocation.points, on_step);
}

}  // namespace

absl::Status MetricsCommand(const Invocation& invocation) {
  if (invocation.plot) {
    if (invocation.json || invocation.csv)
      return BadSpec("--plot: takes no --output");
    MetricsPlot plot(invocation.field);
    RETURN_IF_ERROR(ReadSteps(
        invocation, [&](const v1::StepMetrics& step) { plot.Add(step); }));
    const int columns = TerminalColumns(STDOUT_FILENO);
    ASSIGN_OR_RETURN(const std::string text,
                     plot.Draw(columns > 0 ? columns : 80, kPlotRows));
    std::cout << text;
    return absl::OkStatus();
  }
  if (invocation.csv) {
    MetricsCsv csv;
    RETURN_IF_ERROR(ReadSteps(
        invocation, [&](const v1::StepMetrics& step) { csv.Add(step); }));
    csv.Print(std::cout);
    return absl::OkStatus();
  }
  bool first = true;
  return ReadSteps(invocation, [&](const v1::StepMetrics& step) {
    std::cout << (invocation.json ? ToJson(step) + "\n"
                                  : FormatStep(step, /*heading=*/std::exchange(
                                                   first, false)));
  });
}

}  // namespace traind
