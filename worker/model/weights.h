// Gives parameters their values.
#ifndef WORKER_MODEL_WEIGHTS_H_
#define WORKER_MODEL_WEIGHTS_H_

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "common/base/status.h"
#include "worker/model/config/architecture.h"
#include "worker/model/model_source.h"
#include "worker/model/parameters.h"
#include "worker/model/safetensors.h"

namespace traind {

// Of those that are trained. A tensor's values depend on the seed and its name
// alone.
void InitializeWeights(const Parameters& parameters, uint64_t seed);

// A read-only view for each parameter, in order. Its pages leave the process's
// resident memory when it goes. Names a tensor that is missing, misshapen, or
// has no place in the model.
absl::StatusOr<NamedTensors> ViewWeights(
    const std::deque<Parameter>& parameters, const ModuleNames& names,
    StoredTensors stored);

// Arithmetic needs this of a view, as older files put tensors at any byte. It
// may copy, so take one tensor or slice at a time.
at::Tensor Aligned(const at::Tensor& view);

// Adds an adapter's update to a model's weights.
class Merger {
 public:
  // `model` has the adapter, and `tensors` are all of the adapter's.
  Merger(const Architecture& model, const NamedTensors& tensors);

  // In fp32, if the adapter changes it.
  at::Tensor Merge(const std::string& name, const at::Tensor& weight) const;

 private:
  double scale_;
  bool in_by_out_;
  std::map<std::string, at::Tensor> tensors_;
};

absl::Status LoadWeights(const std::deque<Parameter>& parameters,
                         const ModuleNames& names, StoredTensors stored,
                         const Merger* merger = nullptr);

// All that the source has for a model of its architecture. Its weights are
// fetched.
absl::Status LoadSource(const ModelSource& source,
                        const Parameters& parameters);

}  // namespace traind

#endif  // WORKER_MODEL_WEIGHTS_H_
