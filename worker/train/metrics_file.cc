#include <fcntl.h>

#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "common/base/proto_json.h"
#include "common/fs/file.h"
#include "worker/train/metrics_sink.h"

namespace traind {
namespace {

// Returns 0 if traind did not write the line. It does not parse the whole line,
// because there may be millions.
int64_t StepOf(std::string_view line) {
  int64_t step = 0;
  return absl::ConsumePrefix(&line, "{\"step\":") &&
                 absl::SimpleAtoi(line.substr(0, line.find(',')), &step)
             ? step
             : 0;
}

class MetricsFile : public MetricsSink {
 public:
  explicit MetricsFile(File file) : file_(std::move(file)) {}

  absl::Status WriteStep(const v1::StepMetrics& metrics) override {
    return file_.Write(ToJson(metrics) + "\n");
  }
  // The file has exactly one line for each step. summary.json has these losses.
  absl::Status WriteEvalMetrics(const v1::StepMetrics& /*metrics*/) override {
    return absl::OkStatus();
  }
  absl::Status Sync() override { return file_.Sync(); }

 private:
  File file_;
};

}  // namespace

// The kept lines go into a new file, which replaces the old one. An earlier
// attempt that is still writing then reaches no file.
absl::StatusOr<std::unique_ptr<MetricsSink>> OpenMetricsFile(
    const MetricsStart& start) {
  const Path path = start.output.metrics();
  const absl::StatusOr<MappedFile> old = MappedFile::Open(path);
  if (!absl::IsNotFound(old.status())) RETURN_IF_ERROR(old.status());
  const std::string_view text = old.ok() ? old->bytes() : "";
  size_t kept = 0;
  for (size_t end; (end = text.find('\n', kept)) != std::string_view::npos;) {
    const std::string_view line = text.substr(kept, end - kept);
    const int64_t step = StepOf(line);
    if (step < 1 || step > start.kept_steps) break;
    if (v1::JobEvent event; step > start.reported_step &&
                            FromJson(line, *event.mutable_metrics()).ok()) {
      start.reporter.Report(std::move(event));
    }
    kept = end + 1;
  }
  const Path staged = start.output.Staging(start.attempt) / path.filename();
  ASSIGN_OR_RETURN(File file, File::Open(staged, O_WRONLY | O_CREAT | O_EXCL));
  RETURN_IF_ERROR(file.Write(text.substr(0, kept)));
  RETURN_IF_ERROR(file.Sync());
  RETURN_IF_ERROR(RenameDurably(staged, path));
  return std::make_unique<MetricsFile>(std::move(file));
}

}  // namespace traind
