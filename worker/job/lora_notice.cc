#include "worker/job/lora_notice.h"

#include <functional>
#include <numeric>

#include "absl/strings/str_format.h"
#include "common/base/proto_json.h"
#include "common/job/output_folder.h"

namespace traind {
namespace {

// Returns a count such as "135M" or "2.44M".
std::string FormatCount(double count) {
  for (const char* unit : {"", "K", "M"}) {
    if (count < 999.5) return absl::StrFormat("%.3g%s", count, unit);
    count /= 1000;
  }
  return absl::StrFormat("%.4gB", count);
}

double CountElements(const StoredTensors& tensors) {
  double count = 0;
  for (const auto& [name, tensor] : tensors) {
    count += std::accumulate(tensor.shape.begin(), tensor.shape.end(), 1.0,
                             std::multiplies());
  }
  return count;
}

// Returns " of N parameters", or nothing if the job's summary is not at hand.
std::string SizeOfMergedAdapter(const Ancestor& parent) {
  const absl::StatusOr<std::string> text =
      ReadFile(OutputFolder(parent.manifest_folder).summary());
  v1::Summary summary;
  if (!text.ok() || !FromJson(*text, summary).ok()) return "";
  return absl::StrCat(" of ", FormatCount(summary.trainable_parameters()),
                      " parameters");
}

}  // namespace

std::optional<std::string> NoticeOfTrainingInFull(const Job& job) {
  const v1::Manifest& parent = job.lineage.parent.manifest;
  const std::optional<Adapter>& adapter = job.model.adapter;
  if (job.spec.model().has_lora() ||
      !(adapter || parent.spec().model().has_lora()))
    return std::nullopt;
  const std::string all =
      FormatCount(job.model.architecture.CountMatrixWeights());
  if (adapter) {
    return absl::StrCat(
        "Notice: model.from is a LoRA adapter of ",
        FormatCount(CountElements(adapter->tensors)),
        " parameters, and this job merges it and trains all ", all,
        " of the model; to go on training the adapter, add `lora: {}` under "
        "model");
  }
  return absl::StrCat(
      "Notice: model.from was trained with a LoRA adapter",
      SizeOfMergedAdapter(job.lineage.parent), ", and this job trains all ",
      all,
      " of the merged model; to train a new adapter, add `lora: {}` under "
      "model");
}

}  // namespace traind
