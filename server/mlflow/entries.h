// Says what MLflow gets of a job. All keys and values are within its limits.
#ifndef SERVER_MLFLOW_ENTRIES_H_
#define SERVER_MLFLOW_ENTRIES_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "traind/v1/job.pb.h"

namespace traind {

// Holds parameters or tags.
using Texts = std::map<std::string, std::string>;

struct MetricPoint {
  std::string key;
  double value;
  int64_t step;
  // Counts milliseconds since 1970.
  int64_t time;
};
using MetricPoints = std::vector<MetricPoint>;

// Returns the spec's values under their dotted keys.
Texts ParametersOf(v1::JobSpec spec);

// Returns the spec's tags, and those that say which job this is.
Texts TagsOf(const v1::Job& job, const std::string& shown_owner);

// Returns the key of the tag that holds a parameter's later value.
std::string TagForChanged(const std::string& parameter);

MetricPoints PointsOf(const v1::StepMetrics& step, int64_t time);
// Returns the evaluation before training, as step 0.
MetricPoints PointsOf(const v1::Outline& outline, int64_t time);
// Returns the evaluation of the trained model, and the summary's numbers.
MetricPoints PointsOf(const v1::Summary& summary, int64_t time);

}  // namespace traind

#endif  // SERVER_MLFLOW_ENTRIES_H_
