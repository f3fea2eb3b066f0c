#include "worker/export/folder_writer.h"

#include <limits>

#include "worker/export/merged_weights.h"
#include "worker/model/export.h"

namespace traind {

absl::Status WriteFolder(const ModelSource& source, const std::string& dtype,
                         int64_t max_shard_bytes, const Notify& notify,
                         const Path& folder) {
  ASSIGN_OR_RETURN(MergedWeights merged, MergedWeights::Open(source, notify));
  const at::ScalarType type = WeightTypeNamed(dtype);
  const double limit = type == at::kHalf
                           ? double{std::numeric_limits<at::Half>::max()}
                           : std::numeric_limits<float>::max();
  WeightStream weights = WeightStream::Describing(merged.parameters(), type);
  weights.visit = [&](TensorVisitor visit) -> absl::Status {
    for (const Parameter& parameter : merged.parameters()) {
      ASSIGN_OR_RETURN(const at::Tensor values,
                       merged.Read(parameter, limit, dtype));
      RETURN_IF_ERROR(visit(values));
    }
    return absl::OkStatus();
  };
  weights.UsePublishedLayout(source.architecture.names);
  RETURN_IF_ERROR(weights.Append(source.other_weights));
  return WriteExport({.weights = std::move(weights),
                      .companions = source.ModelCompanions(dtype),
                      .max_shard_bytes = max_shard_bytes},
                     folder.string() + ".partial", folder);
}

}  // namespace traind
