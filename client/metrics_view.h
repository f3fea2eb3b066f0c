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
  // These follow the columns that every job has, in this order. Scripts may
  // count on the places of the first two.
  enum class Group { kHeldOut, kTask, kAccuracy, kHeldOutAccuracy };
  using Column = std::pair<Group, std::string>;
  struct Row {
    std::string usual_cells;
    std::map<Column, double> evaluation;
  };

  std::vector<Row> rows_;
};

struct PlotLayout {
  int columns;
  int rows = 16;
  bool coloured = false;
};

// Plots one value against the step, in Braille dots.
class MetricsPlot {
 public:
  // For Add, `name` must be one of the names that ValuesOf returns.
  explicit MetricsPlot(std::string name) : name_(std::move(name)) {}

  // Makes the later points a curve of their own, which is marked with `label`.
  void BeginCurve(char label) { curves_.push_back({label}); }
  void Add(const v1::StepMetrics& step);
  void AddPoint(int64_t step, double value);
  // Returns the plot. It fails if no step had the value.
  absl::StatusOr<std::string> Draw(const PlotLayout& layout) const;

 private:
  using Point = std::pair<int64_t, double>;
  struct Curve {
    char label = 0;
    std::vector<Point> points;
  };

  std::string name_;
  std::vector<Curve> curves_ = std::vector<Curve>(1);
  bool has_points_ = false;
  std::vector<std::string> other_names_;
};

}  // namespace traind

#endif  // CLIENT_METRICS_VIEW_H_
