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

// What is done to weights on their way out.
struct Conversion {
  // None leaves each as it is.
  std::optional<at::ScalarType> type;
  const Merger* merger = nullptr;
};

// `name` is a valid `output.dtype`.
at::ScalarType WeightTypeNamed(std::string_view name);

// Gives the bytes of a safetensors file. It lets go of each tensor when that is
// written.
absl::Status WriteWeights(
    NamedTensors weights,
    absl::FunctionRef<absl::Status(std::string_view)> sink,
    const Conversion& conversion = {});

struct Export {
  NamedTensors weights;
  Conversion conversion;
  TextFiles companions;
  // For weights that fit one file. A tensor is never cut.
  const char* weights_file = kWeightsFile;
  int64_t max_shard_bytes = std::numeric_limits<int64_t>::max();
};

// The folder appears whole or not at all, from `staging`, whose parent must
// exist.
absl::Status WriteExport(Export contents, const Path& staging,
                         const Path& folder);

}  // namespace traind

#endif  // WORKER_MODEL_EXPORT_H_
