#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "common/base/proto_json.h"
#include "common/fs/disk.h"
#include "common/fs/file.h"
#include "worker/train/metrics_sink.h"

namespace traind {
namespace {

constexpr char kWhereToLook[] =
    "; a coordinator keeps all steps for `trainctl metrics JOB`";

// Returns 0 if traind did not write the line. It does not parse the whole line,
// because there may be millions.
int64_t StepOf(std::string_view line) {
  int64_t step = 0;
  return absl::ConsumePrefix(&line, "{\"step\":") &&
                 absl::SimpleAtoi(line.substr(0, line.find(',')), &step)
             ? step
             : 0;
}

absl::StatusOr<File> CreateFile(const Path& path) {
  return File::Open(path, O_RDWR | O_CREAT | O_EXCL | O_APPEND);
}

class MetricsFile : public MetricsSink {
 public:
  // `file` was made in the attempt's staging folder, and is now at `path`.
  MetricsFile(File file, int64_t bytes, Path path, Reporter& reporter)
      : file_(std::move(file)),
        bytes_(bytes),
        path_(std::move(path)),
        reporter_(reporter) {}

  absl::Status WriteStep(const v1::StepMetrics& metrics) override {
    const std::string line = ToJson(metrics) + "\n";
    bytes_ += std::ssize(line);
    return file_.Write(line);
  }
  // The file has exactly one line for each step. summary.json has these losses.
  absl::Status WriteEvalMetrics(const v1::StepMetrics& /*metrics*/) override {
    return absl::OkStatus();
  }
  absl::Status Sync() override {
    struct stat own, named;
    if (fstat(file_.descriptor(), &own) != 0) return ReadError(path_, errno);
    if (std::exchange(bytes_, own.st_size) > own.st_size) {
      reporter_.Log(absl::StrCat("Warning: ", path_.string(), " was cut short",
                                 kWhereToLook));
    }
    const bool has_name = stat(path_.c_str(), &named) == 0;
    if (!has_name && errno != ENOENT) return ReadError(path_, errno);
    const bool in_place = has_name && named.st_ino == own.st_ino;
    // An attempt without its staging folder is over, as its save will say.
    if (in_place || !Exists(file_.path().parent_path())) return file_.Sync();
    return Restore(own.st_size);
  }

 private:
  // The open file still has all lines after its name is gone.
  absl::Status Restore(int64_t bytes) {
    constexpr int64_t kChunkBytes = 1 << 20;
    ASSIGN_OR_RETURN(File copy, CreateFile(file_.path()));
    std::string chunk;
    for (int64_t done = 0; done < bytes; done += kChunkBytes) {
      chunk.resize(std::min(kChunkBytes, bytes - done));
      RETURN_IF_ERROR(file_.ReadAt(done, chunk.size(), chunk.data()));
      RETURN_IF_ERROR(copy.Write(chunk));
    }
    RETURN_IF_ERROR(copy.Sync());
    RETURN_IF_ERROR(RenameDurably(copy.path(), path_));
    file_ = std::move(copy);
    reporter_.Log(absl::StrCat("Warning: ", path_.string(),
                               " was removed or replaced, and is restored"));
    return absl::OkStatus();
  }

  File file_;
  // Is the size that the file should have.
  int64_t bytes_;
  const Path path_;
  Reporter& reporter_;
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
  // Holds the stretches of the text between the lines that are left out.
  std::vector<std::string_view> kept;
  int64_t lines = 0;
  size_t begin = 0, next = 0;
  for (size_t end; (end = text.find('\n', next)) != std::string_view::npos;
       next = end + 1) {
    const std::string_view line = text.substr(next, end - next);
    const int64_t step = StepOf(line);
    if (step > start.kept_steps) break;
    if (step < 1) {
      kept.push_back(text.substr(begin, next - begin));
      begin = end + 1;
      continue;
    }
    if (v1::JobEvent event; step > start.reported_step &&
                            FromJson(line, *event.mutable_metrics()).ok()) {
      start.reporter.Report(std::move(event));
    }
    ++lines;
  }
  kept.push_back(text.substr(begin, next - begin));
  if (lines < start.kept_steps) {
    start.reporter.Log(absl::StrCat("Warning: ", path.string(), " has lost ",
                                    start.kept_steps - lines, " of the first ",
                                    start.kept_steps, " steps", kWhereToLook));
  }
  const Path staged = start.output.Staging(start.attempt) / path.filename();
  ASSIGN_OR_RETURN(File file, CreateFile(staged));
  int64_t bytes = 0;
  for (const std::string_view part : kept) {
    RETURN_IF_ERROR(file.Write(part));
    bytes += std::ssize(part);
  }
  RETURN_IF_ERROR(file.Sync());
  RETURN_IF_ERROR(RenameDurably(staged, path));
  return std::make_unique<MetricsFile>(std::move(file), bytes, path,
                                       start.reporter);
}

}  // namespace traind
