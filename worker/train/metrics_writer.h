#ifndef WORKER_TRAIN_METRICS_WRITER_H_
#define WORKER_TRAIN_METRICS_WRITER_H_

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "common/base/status.h"
#include "worker/train/metrics_sink.h"
#include "worker/train/monitor.h"

namespace traind {

// Sends a job's metrics to every sink and to the coordinator. Only rank 0 opens
// its writer. Until then a writer does nothing, so all ranks can call it alike.
class MetricsWriter {
 public:
  // The reporter in `start` must outlive the writer.
  absl::Status Open(
      const MetricsStart& start,
      std::span<MetricsSinkFactory* const> factories = kMetricsSinks);

  // The coordinator hears of a step only after all sinks have it.
  absl::Status WriteStep(const v1::StepMetrics& metrics);
  // Writes an evaluation that no step's metrics hold.
  absl::Status WriteEvalMetrics(int64_t step, const Evaluation& evaluation);
  // Comes before a checkpoint is published, so that a resume from it finds the
  // metrics of all its steps.
  absl::Status Sync();

 private:
  Reporter* reporter_ = nullptr;
  std::vector<std::unique_ptr<MetricsSink>> sinks_;
};

}  // namespace traind

#endif  // WORKER_TRAIN_METRICS_WRITER_H_
