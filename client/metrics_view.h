// A job's metrics as CSV, and as a plot for a terminal.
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

// Collects steps, as a later one may bring a held-out set's columns.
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

// One value against the step, in Braille dots.
class MetricsPlot {
 public:
  // A name that ValuesOf gives.
  explicit MetricsPlot(std::string name) : name_(std::move(name)) {}

  void Add(const v1::StepMetrics& step);
  // Fails if no step has had the value.
  absl::StatusOr<std::string> Draw(int columns, int rows) const;

 private:
  std::string name_;
  std::vector<std::pair<int64_t, double>> points_;
  std::vector<std::string> other_names_;
};

}  // namespace traind

#endif  // CLIENT_METRICS_VIEW_H_
