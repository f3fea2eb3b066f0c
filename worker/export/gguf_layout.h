// Describes a model's weights and settings as llama.cpp wants them.
#ifndef WORKER_EXPORT_GGUF_LAYOUT_H_
#define WORKER_EXPORT_GGUF_LAYOUT_H_

#include <cstdint>
#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "worker/export/gguf_family.h"
#include "worker/export/gguf_format.h"
#include "worker/model/config/architecture.h"

namespace traind::gguf {

// Maps a position in the file's tensor to one in the parameter.
using Order = std::function<int64_t(int64_t)>;

// Says how one tensor of the file is made from a parameter.
struct Tensor {
  enum class Kind {
    // It always stays in F32.
    kExact,
    kMatrix,
    // It gives the logits.
    kHead,
  };

  std::string name;
  std::vector<int64_t> shape;
  Kind kind = Kind::kExact;
  // Is empty if the tensor has `values` instead.
  std::string parameter;
  std::vector<float> values;
  // The steps below apply in this order.
  bool transposed = false;
  // Either may be null. Each value of a vector counts as a row, and the rows of
  // all experts are counted through.
  Order rows, columns;
  double offset = 0;
  // Turns x into -exp(x).
  bool negative_exp = false;
};

struct Layout {
  // Returns the name of a key that belongs to the architecture.
  std::string Key(std::string_view name) const {
    return absl::StrCat(family.architecture, ".", name);
  }

  Family family;
  int64_t context_length = 0;
  Metadata metadata;
  // Those that come from one parameter are neighbours.
  std::vector<Tensor> tensors;
};

// Fails, and names the key of `config`, if llama.cpp would compute something
// else than `model` within `context_length` tokens.
absl::StatusOr<Layout> LayOut(const Architecture& model,
                              const nlohmann::json& config,
                              std::optional<int64_t> context_length);

// These are the parts of LayOut. `config` is that of the text model.
absl::Status AddRope(const Architecture& model, nlohmann::json config,
                     Layout& layout);
void AddTensors(const Architecture& model, Layout& layout);

}  // namespace traind::gguf

#endif  // WORKER_EXPORT_GGUF_LAYOUT_H_
