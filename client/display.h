// Formats jobs for people. Everything that these functions return or print is
// safe for a terminal.
#ifndef CLIENT_DISPLAY_H_
#define CLIENT_DISPLAY_H_

#include <cstdint>
#include <functional>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "client/task_display.h"
#include "traind/v1/job_service.pb.h"

namespace traind {

// Shows a job's events. It prints log lines as they come, and shows steps as a
// progress bar or as lines.
class ProgressDisplay {
 public:
  // `columns` returns the terminal's width, or 0 if `out` is not a terminal.
  ProgressDisplay(std::ostream& out, std::function<int()> columns)
      : out_(out), columns_(std::move(columns)) {}
  // Ends the line of the progress bar.
  ~ProgressDisplay() { EndBar(); }

  void Show(const v1::JobEvent& event);
  // These two also serve for the progress of a command's own work.
  void ShowTask(std::string_view task, int64_t done, int64_t total);
  void ShowLine(const std::string& line);

 private:
  void ShowAnswers(const std::string& when, const SampleAnswers& answers);
  void ShowStep(const v1::StepMetrics& step);
  // Redraws the last line of a terminal, with a bar before it if that fits.
  void ShowBar(std::string line, int64_t done, int64_t total, int columns);
  void EndBar();

  std::ostream& out_;
  std::function<int()> columns_;
  int64_t total_steps_ = 0;
  int64_t steps_seen_ = 0;
  bool bar_shown_ = false;
  // Is the tenth of a task that was last shown as a line.
  int64_t tenth_shown_ = -1;
  // These two are moving averages over the last steps.
  double step_seconds_ = 0;
  double step_tokens_ = 0;
  // Counts the training time since a step was last shown.
  double seconds_unshown_ = 0;
};

// Returns the terminal's width, or 0 if the descriptor is not a terminal.
int TerminalColumns(int descriptor);

// Returns a display on standard error.
ProgressDisplay StandardErrorDisplay();

// Returns the summary of a job that has succeeded.
std::string FormatSummary(const v1::Job& job);
std::string FormatJob(const v1::Job& job);
std::string FormatJobs(const std::vector<v1::Job>& jobs);
// Returns a step as one row of a table whose columns have fixed widths.
std::string FormatStep(const v1::StepMetrics& step, bool heading);
// Returns a chunk of a log. With `label`, each line starts with its attempt and
// rank.
std::string FormatLog(const v1::LogChunk& chunk, bool label);

}  // namespace traind

#endif  // CLIENT_DISPLAY_H_
