#include "worker/train/metrics_file.h"

#include <fcntl.h>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "common/base/proto_json.h"

namespace traind {
namespace {

// 0 if the line is not one of ours. It saves parsing a million of them.
int64_t StepOf(std::string_view line) {
  int64_t step = 0;
  return absl::ConsumePrefix(&line, "{\"step\":") &&
                 absl::SimpleAtoi(line.substr(0, line.find(',')), &step)
             ? step
             : 0;
}

}  // namespace

absl::StatusOr<MetricsFile> MetricsFile::Rewind(
    const Path& path, const Path& staging, int64_t last_step,
    int64_t visit_after,
    absl::FunctionRef<void(const v1::StepMetrics&)> visit) {
  const absl::StatusOr<MappedFile> old = MappedFile::Open(path);
  if (!absl::IsNotFound(old.status())) RETURN_IF_ERROR(old.status());
  const std::string_view text = old.ok() ? old->bytes() : "";
  size_t kept = 0;
  for (size_t end; (end = text.find('\n', kept)) != std::string_view::npos;) {
    const std::string_view line = text.substr(kept, end - kept);
    const int64_t step = StepOf(line);
    if (step < 1 || step > last_step) break;
    if (v1::StepMetrics metrics;
        step > visit_after && FromJson(line, metrics).ok()) {
      visit(metrics);
    }
    kept = end + 1;
  }
  const Path staged = staging / path.filename();
  ASSIGN_OR_RETURN(File file, File::Open(staged, O_WRONLY | O_CREAT | O_EXCL));
  RETURN_IF_ERROR(file.Write(text.substr(0, kept)));
  MetricsFile rewound(std::move(file));
  RETURN_IF_ERROR(rewound.Sync());
  RETURN_IF_ERROR(RenameDurably(staged, path));
  return rewound;
}

absl::Status MetricsFile::Append(const v1::StepMetrics& metrics) {
  return file_.Write(ToJson(metrics) + "\n");
}

}  // namespace traind
