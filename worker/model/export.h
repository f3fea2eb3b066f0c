// Writes weights as Transformers and PEFT read them.
#ifndef WORKER_MODEL_EXPORT_H_
#define WORKER_MODEL_EXPORT_H_

#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "common/base/status.h"
#include "common/fs/file.h"
#include "worker/model/model_source.h"
#include "worker/model/parameters.h"
#include "worker/model/weights.h"

namespace traind {

// Says what is done to weights on their way out.
struct Conversion {
  // If this is empty, each tensor keeps its type.
  std::optional<at::ScalarType> type;
  const Merger* merger = nullptr;
};

// `name` is a valid `output.dtype`.
at::ScalarType WeightTypeNamed(std::string_view name);

// Gives `sink` the bytes of a safetensors file. It lets go of each tensor as
// soon as that is written.
absl::Status WriteWeights(
    NamedTensors weights,
    absl::FunctionRef<absl::Status(std::string_view)> sink,
    const Conversion& conversion = {});

struct Export {
  NamedTensors weights;
  Conversion conversion;
  TextFiles companions;
  // Names the file if the weights fit into one. No tensor is split over files.
  const char* weights_file = kWeightsFile;
  int64_t max_shard_bytes = std::numeric_limits<int64_t>::max();
};

// Writes `staging` and renames it, so that `folder` appears whole or not at
// all. The parent of `staging` must exist.
absl::Status WriteExport(Export contents, const Path& staging,
                         const Path& folder);

}  // namespace traind

#endif  // WORKER_MODEL_EXPORT_H_
