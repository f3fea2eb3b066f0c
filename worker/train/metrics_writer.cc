#include "worker/train/metrics_writer.h"

#include <utility>

namespace traind {

absl::Status MetricsWriter::Open(
    const MetricsStart& start, std::span<MetricsSinkFactory* const> factories) {
  reporter_ = &start.reporter;
  for (MetricsSinkFactory* open : factories) {
    ASSIGN_OR_RETURN(std::unique_ptr<MetricsSink> sink, open(start));
    sinks_.push_back(std::move(sink));
  }
  return absl::OkStatus();
}

absl::Status MetricsWriter::WriteStep(const v1::StepMetrics& metrics) {
  if (reporter_ == nullptr) return absl::OkStatus();
  for (const auto& sink : sinks_) RETURN_IF_ERROR(sink->WriteStep(metrics));
  v1::JobEvent event;
  *event.mutable_metrics() = metrics;
  reporter_->Report(std::move(event));
  return absl::OkStatus();
}

absl::Status MetricsWriter::WriteEvalMetrics(int64_t step,
                                             const Evaluation& evaluation) {
  v1::StepMetrics metrics;
  metrics.set_step(step);
  NoteInStep(evaluation, metrics);
  for (const auto& sink : sinks_)
    RETURN_IF_ERROR(sink->WriteEvalMetrics(metrics));
  return absl::OkStatus();
}

absl::Status MetricsWriter::Sync() {
  for (const auto& sink : sinks_) RETURN_IF_ERROR(sink->Sync());
  return absl::OkStatus();
}

}  // namespace traind
