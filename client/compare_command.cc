// `trainctl compare`.

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <set>

#include "client/commands.h"
#include "client/display.h"
#include "client/job_names.h"
#include "client/job_reader.h"
#include "client/metrics_view.h"
#include "client/sweep/report.h"
#include "common/base/text.h"
#include "common/fs/folders.h"
#include "common/job/output_folder.h"

namespace traind {
namespace {

// Returns the jobs to compare. A folder that holds no job itself, such as a
// sweep's, stands for the jobs in it.
absl::StatusOr<std::vector<std::string>> NamesOf(const Invocation& invocation,
                                                 JobReader& reader) {
  const auto has_job = [](const Path& folder) {
    return Exists(OutputFolder(folder).spec());
  };
  std::vector<std::string> names;
  for (const std::string& name : invocation.jobs) {
    if (!IsOneLine(name)) return BadSpec("'", name, "' is not plain text");
    std::vector<Path> inside;
    if (reader.NamesFolder(name) && !has_job(name)) inside = ListFolder(name);
    std::erase_if(inside, std::not_fn(has_job));
    names.insert(names.end(), inside.begin(), inside.end());
    if (inside.empty()) names.push_back(name);
  }
  if (!invocation.tag.empty()) {
    ASSIGN_OR_RETURN(const Client* client, reader.client());
    ASSIGN_OR_RETURN(const std::vector<v1::Job> jobs,
                     SelectJobs(*client, /*name=*/"", invocation.tag));
    std::set<std::string> named;
    for (const std::string& name : names) {
      if (reader.NamesFolder(name)) continue;
      ASSIGN_OR_RETURN(const v1::Job job, reader.Get(name));
      named.insert(job.id());
    }
    for (const v1::Job& job : jobs) {
      if (!named.contains(job.id())) names.push_back("job:" + job.id());
    }
    if (jobs.empty())
      return Failure("--tag: no job has the tag '", invocation.tag, "'");
  }
  if (names.empty()) return BadSpec("name the jobs to compare, or give --tag");
  if (names.size() > kMaxGridPoints)
    return BadSpec("at most ", kMaxGridPoints, " jobs can be compared");
  return names;
}

// Reads the job, and adds its curve to the plot.
absl::StatusOr<Trial> Read(JobReader& reader, const std::string& name,
                           MetricsPlot& plot) {
  Trial trial;
  ASSIGN_OR_RETURN(trial.job, reader.Get(name));
  FinalTrainingLoss loss(trial.job.total_steps());
  RETURN_IF_ERROR(
      reader.ReadSteps(name, /*points=*/0, [&](const v1::StepMetrics& step) {
        trial.Add(step);
        trial.job.set_step(step.step());
        trial.job.set_loss(step.loss());
        loss.Add(step);
        plot.Add(step);
      }));
  trial.Conclude();
  if (!trial.score && trial.job.state() == v1::Job::SUCCEEDED)
    trial.score = loss.score();
  return trial;
}

// Returns the scores during training, or nothing if no job has any.
absl::StatusOr<std::string> PlotScores(const std::vector<Trial>& trials,
                                       const PlotLayout& layout) {
  const auto scored = std::ranges::find_if(
      trials, [](const Trial& trial) { return !trial.evaluations.empty(); });
  if (scored == trials.end()) return "";
  const std::string& metric = scored->evaluations.begin()->second.metric;
  MetricsPlot plot(metric);
  for (size_t i = 0; i < trials.size(); ++i) {
    plot.BeginCurve(LabelOf(i));
    for (const auto& [step, score] : trials[i].evaluations) {
      if (score.metric == metric) plot.AddPoint(step, score.value);
    }
  }
  ASSIGN_OR_RETURN(const std::string text, plot.Draw(layout));
  return "\n" + text;
}

}  // namespace

absl::Status CompareCommand(const Invocation& invocation) {
  if (invocation.json && invocation.plot)
    return BadSpec("--field: takes no --output");
  JobReader reader(invocation);
  ASSIGN_OR_RETURN(const std::vector<std::string> names,
                   NamesOf(invocation, reader));
  MetricsPlot plot(invocation.field);
  std::vector<Trial> trials;
  for (const std::string& name : names) {
    plot.BeginCurve(LabelOf(trials.size()));
    ASSIGN_OR_RETURN(Trial trial, Read(reader, name, plot));
    trials.push_back(std::move(trial));
  }
  std::string text = FormatComparison(trials, invocation.json);
  const auto has_steps = [](const Trial& one) { return one.job.step() > 0; };
  if (!invocation.json && std::ranges::any_of(trials, has_steps)) {
    const int columns = TerminalColumns(STDOUT_FILENO);
    const PlotLayout layout{
        .columns = columns > 0 ? columns : 80,
        .coloured = columns > 0 && std::getenv("NO_COLOR") == nullptr};
    ASSIGN_OR_RETURN(const std::string curves, plot.Draw(layout));
    ASSIGN_OR_RETURN(const std::string scores, PlotScores(trials, layout));
    absl::StrAppend(&text, "\n", curves, invocation.plot ? "" : scores);
  }
  std::cout << text;
  return absl::OkStatus();
}

}  // namespace traind
