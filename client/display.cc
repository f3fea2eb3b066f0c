#include "client/display.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/output_folder.h"
#include "common/text.h"

namespace traind {
namespace {

using Table = std::vector<std::vector<std::string>>;

constexpr double kSecondsBetweenLines = 2;
constexpr double kSecondsBetweenBars = 0.05;

std::string FormatSeconds(double exact) {
  const int64_t seconds = std::llround(exact);
  if (seconds < 3600)
    return absl::StrFormat("%d:%02d", seconds / 60, seconds % 60);
  return absl::StrFormat("%d:%02d:%02d", seconds / 3600, seconds / 60 % 60,
                         seconds % 60);
}

std::string FormatSteps(const v1::Job& job) {
  if (job.total_steps() == 0) return "-";
  return absl::StrCat(job.step(), "/", job.total_steps());
}

std::string FormatPacking(const v1::Summary& summary) {
  std::string line = absl::StrFormat("ratio %.4g", summary.packing_ratio());
  if (!summary.rank_ratios().empty()) {
    absl::StrAppend(&line, " (the ranks found ",
                    absl::StrJoin(summary.rank_ratios(), ", "), ")");
  }
  return absl::StrCat(line, "; padding ", FormatShare(summary.padding()),
                      ", never computed");
}

}  // namespace

void ProgressDisplay::Show(const v1::JobEvent& event) {
  if (event.has_total_steps()) total_steps_ = event.total_steps();
  if (event.has_metrics()) ShowStep(event.metrics());
  if (event.has_log()) {
    EndBar();
    out_ << Printable(event.log()) + "\n";
  }
}

void ProgressDisplay::ShowStep(const v1::StepMetrics& step) {
  const double weight = std::max(0.1, 1.0 / step.step());
  step_seconds_ = std::lerp(step_seconds_, step.step_seconds(), weight);
  step_tokens_ = std::lerp(step_tokens_, 1.0 * step.tokens(), weight);
  seconds_unshown_ += step.step_seconds();
  const int columns = columns_();
  const double interval =
      columns > 0 ? kSecondsBetweenBars : kSecondsBetweenLines;
  if (step.step() > 1 && step.step() < total_steps_ &&
      seconds_unshown_ < interval) {
    return;
  }
  seconds_unshown_ = 0;

  std::string line = absl::StrFormat(
      "step %d/%d  loss %.4f  %.0f tokens/s  %s left", step.step(),
      total_steps_, step.loss(), step_tokens_ / step_seconds_,
      FormatSeconds((total_steps_ - step.step()) * step_seconds_));
  if (columns == 0) {
    out_ << line + "\n";
    return;
  }
  // A line that wraps could not be redrawn.
  const int width = std::min<int>(30, columns - line.size() - 4);
  if (width >= 5 && step.step() <= total_steps_) {
    std::string bar(width * step.step() / total_steps_, '#');
    bar.resize(width, '-');
    line = absl::StrCat("[", bar, "] ", line);
  }
  out_ << absl::StrCat("\r", line.substr(0, columns - 1), "\x1b[K")
       << std::flush;
  bar_shown_ = true;
}

void ProgressDisplay::EndBar() {
  if (std::exchange(bar_shown_, false)) out_ << "\n";
}

std::string FormatSummary(const v1::Job& job) {
  const v1::Summary& summary = job.summary();
  Table table = {
      {"Trained", absl::StrFormat("%d steps, %d tokens in %s (%.0f tokens/s)",
                                  summary.steps(), summary.tokens(),
                                  FormatSeconds(summary.train_seconds()),
                                  summary.tokens() / summary.train_seconds())},
      {"Packing", FormatPacking(summary)}};
  if (job.spec().has_replay()) {
    table.push_back(
        {"Replay",
         absl::StrCat(
             FormatShare(1.0 * summary.replay_samples() / summary.samples()),
             " of the samples, ",
             FormatShare(1.0 * summary.replay_trained_tokens() /
                         summary.trained_tokens()),
             " of the trained tokens")});
  }
  table.push_back(
      {"Optimizer",
       absl::StrCat(job.spec().trainer().optimizer().type(), ": ",
                    FormatBytes(summary.optimizer_state_bytes()),
                    " of state on all ranks, against ",
                    FormatBytes(summary.optimizer_fp32_state_bytes()),
                    " in fp32")});
  if (summary.skipped_steps() > 0) {
    table.push_back(
        {"Skipped",
         absl::StrCat(
             summary.skipped_steps(),
             " of the steps, as their loss or gradient was not finite")});
  }
  for (const auto& [name, loss] : std::map<std::string, v1::HeldOutLoss>(
           summary.eval().begin(), summary.eval().end())) {
    table.push_back(
        {"Held-out loss", absl::StrFormat("%s: %.4f before, %.4f after", name,
                                          loss.before(), loss.after())});
  }
  table.push_back({"Model", OutputFolder(job.output_dir()).model()});
  return Printable(FormatTable(table));
}

std::string FormatJob(const v1::Job& job) {
  Table table = {{"Id", job.id()},
                 {"Name", job.name()},
                 {"State", v1::Job::State_Name(job.state())},
                 {"Step", FormatSteps(job)},
                 {"Output", job.output_dir()}};
  if (!job.message().empty()) table.push_back({"Message", job.message()});
  return Printable(FormatTable(table)) +
         (job.has_summary() ? "\n" + FormatSummary(job) : "");
}

std::string FormatJobs(const std::vector<v1::Job>& jobs) {
  Table table = {{"ID", "STATE", "STEP", "NAME"}};
  for (const v1::Job& job : jobs) {
    table.push_back({job.id(), v1::Job::State_Name(job.state()),
                     FormatSteps(job),
                     absl::StrReplaceAll(job.name(), {{"\n", " "}})});
  }
  return Printable(FormatTable(table));
}

}  // namespace traind
