#ifndef WORKER_TRAIN_METRICS_FILE_H_
#define WORKER_TRAIN_METRICS_FILE_H_

#include <cstdint>
#include <utility>

#include "absl/functional/function_ref.h"
#include "common/base/status.h"
#include "common/fs/file.h"
#include "traind/v1/job.pb.h"

namespace traind {

// metrics.jsonl.
class MetricsFile {
 public:
  // Replaces the file, by way of `staging`, with its lines up to `last_step`.
  // An earlier attempt that still writes then reaches no file. `visit` gets the
  // kept steps after `visit_after`.
  static absl::StatusOr<MetricsFile> Rewind(
      const Path& path, const Path& staging, int64_t last_step,
      int64_t visit_after,
      absl::FunctionRef<void(const v1::StepMetrics&)> visit);

  absl::Status Append(const v1::StepMetrics& metrics);
  absl::Status Sync() { return file_.Sync(); }

 private:
  explicit MetricsFile(File file) : file_(std::move(file)) {}

  File file_;
};

}  // namespace traind

#endif  // WORKER_TRAIN_METRICS_FILE_H_
