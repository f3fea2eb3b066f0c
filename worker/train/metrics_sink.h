// Lists the formats in which rank 0 writes metrics. Each is defined in one file
// of this folder.
#ifndef WORKER_TRAIN_METRICS_SINK_H_
#define WORKER_TRAIN_METRICS_SINK_H_

#include <cstdint>
#include <memory>

#include "common/base/status.h"
#include "common/job/output_folder.h"
#include "traind/v1/job.pb.h"
#include "worker/train/reporter.h"

namespace traind {

class MetricsSink {
 public:
  virtual ~MetricsSink() = default;

  virtual absl::Status WriteStep(const v1::StepMetrics& metrics) = 0;
  // Takes an evaluation that belongs to no step's metrics, such as the one
  // before training. Only `step` and the evaluation's fields are set.
  virtual absl::Status WriteEvalMetrics(const v1::StepMetrics& metrics) = 0;
  // Makes what was written survive a crash of the machine.
  virtual absl::Status Sync() = 0;
};

// Says where an attempt's metrics begin. A sink must take back what earlier
// attempts wrote after `kept_steps`, because those steps are done again.
struct MetricsStart {
  const OutputFolder& output;
  int attempt;
  // Is true if the attempt starts from a checkpoint.
  bool resumed;
  int64_t kept_steps;
  // Is the last step whose metrics the coordinator has.
  int64_t reported_step;
  Reporter& reporter;
};

using MetricsSinkFactory =
    absl::StatusOr<std::unique_ptr<MetricsSink>>(const MetricsStart& start);

// Writes metrics.jsonl. It also reports the kept steps that the coordinator
// lacks, because their reports died with an earlier rank.
MetricsSinkFactory OpenMetricsFile;
// Writes one file of TensorBoard events for each attempt.
MetricsSinkFactory OpenTensorBoardFile;

inline constexpr MetricsSinkFactory* kMetricsSinks[] = {
    OpenMetricsFile,
    OpenTensorBoardFile,
};

}  // namespace traind

#endif  // WORKER_TRAIN_METRICS_SINK_H_
