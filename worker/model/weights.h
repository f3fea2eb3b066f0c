// Gives parameters their values.
#ifndef WORKER_MODEL_WEIGHTS_H_
#define WORKER_MODEL_WEIGHTS_H_

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/base/status.h"
#include "worker/model/config/architecture.h"
#include "worker/model/model_source.h"
#include "worker/model/parameters.h"
#include "worker/model/safetensors.h"
#include "worker/model/source_weights.h"

namespace traind {

// Draws fresh values for the trained parameters. A tensor's values depend on
// the seed and its name alone.
void InitializeWeights(const Parameters& parameters, uint64_t seed);
void InitializeWeights(const std::deque<Parameter>& parameters, uint64_t seed);

// Returns views of the tensors of a stored adapter, which `model` has. A saved
// table may have fewer rows than the model's.
absl::StatusOr<NamedTensors> ViewAdapter(const Architecture& model,
                                         const StoredTensors& stored);

// Adds an adapter's update to a model's weights.
class Merger {
 public:
  // `model` has the adapter, and `tensors` are all of the adapter's.
  Merger(const Architecture& model, const NamedTensors& tensors);

  // Returns weight + scale * B A, a table with the adapter's rows, or the
  // adapter's copy of the weight, in fp32. Returns `weight` if the adapter
  // leaves it alone.
  at::Tensor Merge(const std::string& name, const at::Tensor& weight) const;

 private:
  struct Update {
    at::Tensor a, b;
    double scale;
  };

  Architecture model_;
  std::map<std::string, at::Tensor> tensors_;
  // Its keys are the names of the weights.
  std::map<std::string, Update> updates_;
};

absl::Status LoadWeights(const std::deque<Parameter>& parameters,
                         const ModuleNames& names, StoredTensors stored);

// Loads the source's weights and its adapter, after ModelSource::FetchWeights.
absl::Status LoadSource(const ModelSource& source,
                        const Parameters& parameters);
// Does the same for a `model` that differs from the source's architecture only
// in what is frozen and adapted.
absl::Status LoadSource(const ModelSource& source, const Architecture& model,
                        const Parameters& parameters);

}  // namespace traind

#endif  // WORKER_MODEL_WEIGHTS_H_
