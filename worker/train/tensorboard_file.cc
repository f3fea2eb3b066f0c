#include "worker/train/tensorboard_file.h"

#include <fcntl.h>
#include <bit>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_format.h"

#include "absl/time/clock.h"
#include "traind/v1/tensorboard.pb.h"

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

// In TFRecord's framing.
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

}  // namespace

absl::StatusOr<TensorBoardFile> TensorBoardFile::Create(
    const OutputFolder& output, int attempt, int64_t first_step) {
  // The files are read in the order of their names.
  const std::string name =
      absl::StrFormat("events.out.tfevents.attempt-%06d", attempt);
  const Path staged = output.Staging(attempt) / name;
  ASSIGN_OR_RETURN(File file, File::Open(staged, O_WRONLY | O_CREAT | O_EXCL));
  v1::TensorBoardEvent version, start;
  version.set_file_version("brain.Event:2");
  start.set_step(first_step);
  start.mutable_session_log()->set_status(kSessionStart);
  RETURN_IF_ERROR(file.Write(RecordOf(version) + RecordOf(start)));
  RETURN_IF_ERROR(RenameDurably(staged, output.tensorboard() / name));
  return TensorBoardFile(std::move(file));
}

absl::Status TensorBoardFile::Append(int64_t step,
                                     const std::vector<StepValue>& values) {
  v1::TensorBoardEvent event;
  event.set_step(step);
  for (const auto& [name, value] : values) {
    if (!value || name == "step") continue;
    v1::TensorBoardEvent::Scalar& scalar =
        *event.mutable_summary()->add_scalars();
    scalar.set_tag(TagOf(name));
    scalar.set_value(*value);
  }
  return event.has_summary() ? file_.Write(RecordOf(event)) : absl::OkStatus();
}

}  // namespace traind
