// Writes weights as Transformers and PEFT read them.
#ifndef WORKER_MODEL_EXPORT_H_
#define WORKER_MODEL_EXPORT_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/base/status.h"
#include "common/fs/file.h"
#include "worker/model/model_source.h"
#include "worker/model/parameters.h"
#include "worker/model/weight_store.h"

namespace traind {

// Supplies a model's tensors one at a time, so that they need never be in
// memory together.
struct WeightStream {
  struct Entry {
    std::string name;
    std::vector<int64_t> shape;
    // Is the type that the tensor is written in.
    at::ScalarType type;
    // If this is set, the tensor comes as flat bytes, and the file labels them
    // with this type and `shape`.
    std::string label;
    int64_t bytes = 0;
  };

  // Each tensor keeps its type unless `type` is set.
  static WeightStream Of(NamedTensors tensors,
                         std::optional<at::ScalarType> type = std::nullopt);
  // Returns a stream without `visit`, for these parameters.
  static WeightStream Describing(const std::deque<Parameter>& parameters,
                                 at::ScalarType type);

  // Gives the tensors the names and the layout that the family's published
  // files have.
  void UsePublishedLayout(const ModuleNames& names);
  // Adds stored tensors as they are, except that those in 4 bits become bf16.
  absl::Status Append(StoredTensors stored);

  std::vector<Entry> entries;
  // Gives its argument the tensor of each entry, in order and in any type. A
  // writer calls it once.
  std::function<absl::Status(TensorVisitor)> visit;
};

// `name` is a valid `output.dtype`.
at::ScalarType WeightTypeNamed(std::string_view name);

// Gives `sink` the bytes of a safetensors file.
absl::Status WriteWeights(
    const WeightStream& weights,
    absl::FunctionRef<absl::Status(std::string_view)> sink);

struct Export {
  WeightStream weights;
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
