// Reads and writes the safetensors format, without LibTorch.
#ifndef WORKER_MODEL_SAFETENSORS_H_
#define WORKER_MODEL_SAFETENSORS_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include <vector>

#include "common/base/status.h"
#include "common/fs/file.h"
#include "worker/hub/model_files.h"

namespace traind {

inline constexpr char kWeightsFile[] = "model.safetensors";
inline constexpr char kIndexFile[] = "model.safetensors.index.json";
inline constexpr char kAdapterWeightsFile[] = "adapter_model.safetensors";

struct StoredTensor {
  // Takes the bytes out of the process's resident memory. They stay readable.
  void ReleasePages() const;

  // Is a name such as "BF16". For F32, F16 and BF16, `bytes` is known to fit
  // the shape.
  std::string dtype;
  std::vector<int64_t> shape;
  // May be unaligned.
  std::string_view bytes;
  // Keeps `bytes` mapped.
  MappedFile file;
};

using StoredTensors = std::map<std::string, StoredTensor>;

// The names lose what PyTorch's wrappers put into them, such as `module.` of
// DDP and `_orig_mod.` of torch.compile.
absl::StatusOr<StoredTensors> ReadSafetensors(const Path& path);
// The tensors refer to `bytes`. Errors name `path`.
absl::StatusOr<StoredTensors> ParseSafetensors(std::string_view bytes,
                                               const Path& path);

// Reads a model's weights from one file or from the shards that its index
// lists.
absl::StatusOr<StoredTensors> ReadWeights(ModelFiles& files);

// Returns a checksum of the tensors' bytes, in the order of their names.
uint32_t Checksum(const StoredTensors& tensors);

struct TensorEntry {
  std::string name;
  std::string dtype;
  std::vector<int64_t> shape;
  size_t bytes;
};

// Returns the header of a file that has these tensors in this order.
std::string SafetensorsHeader(const std::vector<TensorEntry>& tensors);

}  // namespace traind

#endif  // WORKER_MODEL_SAFETENSORS_H_
