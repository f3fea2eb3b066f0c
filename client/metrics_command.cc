#include <unistd.h>
#include <iostream>

#include "client/commands.h"
#include "client/display.h"
#include "client/job_reader.h"
#include "client/metrics_view.h"
#include "common/base/proto_json.h"

namespace traind {
namespace {

absl::Status ReadSteps(const Invocation& invocation,
                       const JobReader::OnStep& on_step) {
  return JobReader(invocation)
      .ReadSteps(invocation.job, invocation.points, on_step);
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
                     plot.Draw({.columns = columns > 0 ? columns : 80}));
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
