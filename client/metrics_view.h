// Shows a job's metrics as CSV or as a plot for a terminal.
#ifndef CLIENT_METRICS_VIEW_H_
#define CLIENT_METRICS_VIEW_H_

#include <map>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "common/base/status.h"
#include "traind/v1/job.pb.h"

namespace traind {

// Collects all steps before it prints them, because a later step may add the
// columns of a held-out set.
class MetricsCsv {
 public:
  void Add(const v1::StepMetrics& step);
  void Print(std::ostream& out) const;

 private:
  struct Row {
    std::string usual_cells;
    std::map<std::string, double> evaluation;
  };

  std::vector<Row> rows_;
};

// Plots one value against the step, in Braille dots.
class MetricsPlot {
 public:
  // `name` is one of the names that ValuesOf returns.
  explicit MetricsPlot(std::string name) : name_(std::move(name)) {}

  void Add(const v1::StepMetrics& step);
  // Returns the plot. It fails if no step had the value.
  absl::StatusOr<std::string> Draw(int columns, int rows) const;

 private:
  std::string name_;
  std::vector<std::pair<int64_t, double>> points_;
  std::vector<std::string> other_names_;
};

}  // namespace traind

#endif  // CLIENT_METRICS_VIEW_H_
