#include <fcntl.h>

#include <bit>
#include <optional>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "common/fs/file.h"
#include "common/job/step_values.h"
#include "traind/v1/tensorboard.pb.h"
#include "worker/train/metrics_sink.h"

namespace traind {
namespace {

constexpr int kSessionStart = 1;

template <typename Integer>
std::string LittleEndian(Integer value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string WithChecksum(const std::string& bytes) {
  const auto crc = static_cast<uint32_t>(absl::ComputeCrc32c(bytes));
  return bytes + LittleEndian<uint32_t>(std::rotr(crc, 15) + 0xa282ead8);
}

// Returns the event in TFRecord's framing.
std::string RecordOf(v1::TensorBoardEvent event) {
  event.set_wall_time(absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch()));
  const std::string bytes = event.SerializeAsString();
  return WithChecksum(LittleEndian<uint64_t>(bytes.size())) +
         WithChecksum(bytes);
}

// TensorBoard groups its charts by what comes before the first slash.
std::string TagOf(std::string name) {
  const size_t first = name.find('.');
  if (first == std::string::npos) return "train/" + name;
  name[first] = '/';
  if (const size_t last = name.rfind('.'); last != std::string::npos)
    name[last] = '/';
  return name;
}

// This is a side output. At its first failure it warns, and stops writing.
class TensorBoardFile : public MetricsSink {
 public:
  TensorBoardFile(absl::StatusOr<File> file, Reporter& reporter)
      : reporter_(reporter) {
    Note(file.status());
    if (file.ok()) file_ = *std::move(file);
  }

  absl::Status WriteStep(const v1::StepMetrics& metrics) override {
    Append(metrics, /*prefix=*/"");
    return absl::OkStatus();
  }
  absl::Status WriteEvalMetrics(const v1::StepMetrics& metrics) override {
    Append(metrics, kEvalPrefix);
    return absl::OkStatus();
  }
  absl::Status Sync() override {
    if (file_) Note(file_->Sync());
    return absl::OkStatus();
  }

 private:
  void Note(const absl::Status& status) {
    if (status.ok()) return;
    file_.reset();
    reporter_.Log(absl::StrCat(
        "Warning: TensorBoard gets no more of this attempt's metrics: ",
        status.message()));
  }

  // Writes the values whose names start with `prefix`.
  void Append(const v1::StepMetrics& metrics, std::string_view prefix) {
    v1::TensorBoardEvent event;
    event.set_step(metrics.step());
    for (const auto& [name, value] : ValuesOf(metrics)) {
      if (!value || name == "step" || !name.starts_with(prefix)) continue;
      v1::TensorBoardEvent::Scalar& scalar =
          *event.mutable_summary()->add_scalars();
      scalar.set_tag(TagOf(name));
      scalar.set_value(*value);
    }
    if (file_ && event.has_summary()) Note(file_->Write(RecordOf(event)));
  }

  Reporter& reporter_;
  std::optional<File> file_;
};

absl::StatusOr<File> BeginFile(const MetricsStart& start) {
  // TensorBoard reads the files in the order of their names.
  std::string name =
      absl::StrFormat("events.out.tfevents.attempt-%06d", start.attempt);
  // An attempt that passes a change of the spec resumes within itself.
  for (std::error_code error; exists(start.output.tensorboard() / name, error);)
    name += ".on";
  const Path staged = start.output.Staging(start.attempt) / name;
  ASSIGN_OR_RETURN(File file, File::Open(staged, O_WRONLY | O_CREAT | O_EXCL));
  v1::TensorBoardEvent version, restart;
  version.set_file_version("brain.Event:2");
  // This event makes TensorBoard drop the earlier points from its step on.
  restart.set_step(start.resumed ? start.kept_steps + 1 : 0);
  restart.mutable_session_log()->set_status(kSessionStart);
  RETURN_IF_ERROR(file.Write(RecordOf(version) + RecordOf(restart)));
  RETURN_IF_ERROR(RenameDurably(staged, start.output.tensorboard() / name));
  return file;
}

}  // namespace

absl::StatusOr<std::unique_ptr<MetricsSink>> OpenTensorBoardFile(
    const MetricsStart& start) {
  return std::make_unique<TensorBoardFile>(BeginFile(start), start.reporter);
}

}  // namespace traind
