// Gives parameters their values.
#ifndef WORKER_MODEL_WEIGHTS_H_
#define WORKER_MODEL_WEIGHTS_H_

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/base/status.h"
#include "worker/model/config/architecture.h"
#include "worker/model/model_source.h"
#include "worker/model/parameters.h"
#include "worker/model/safetensors.h"

namespace traind {

// Draws fresh values for the trained parameters. A tensor's values depend on
// the seed and its name alone.
void InitializeWeights(const Parameters& parameters, uint64_t seed);

// Returns a read-only view of each parameter's stored tensor, in order. A
// view's pages leave the resident memory when it is destroyed. The error names
// a tensor that is missing, has the wrong shape, or has no place in the model.
absl::StatusOr<NamedTensors> ViewWeights(
    const std::deque<Parameter>& parameters, const ModuleNames& names,
    StoredTensors stored);

// Works like ViewWeights for the source's stored weights. Where the vocabulary
// has grown, the tables are copies, whose new rows are the mean of the others.
absl::StatusOr<NamedTensors> ViewSource(
    const ModelSource& source, const std::deque<Parameter>& parameters);

// Returns a view's values at an address that arithmetic can use, as older files
// put tensors at any byte. It
// may copy, so take one tensor or slice at a time.
at::Tensor Aligned(const at::Tensor& view);

// Adds an adapter's update to a model's weights.
class Merger {
 public:
  // `model` has the adapter, and `tensors` are all of the adapter's.
  Merger(const Architecture& model, const NamedTensors& tensors);

  // Returns weight + scale * B A, or a table with the adapter's rows, in fp32.
  // Returns `weight` if the adapter leaves it alone.
  at::Tensor Merge(const std::string& name, const at::Tensor& weight) const;

 private:
  double scale_;
  bool in_by_out_;
  std::vector<TokenRows> rows_;
  std::map<std::string, at::Tensor> tensors_;
};

absl::Status LoadWeights(const std::deque<Parameter>& parameters,
                         const ModuleNames& names, StoredTensors stored);

// Loads the source's weights and its adapter, after ModelSource::FetchWeights.
absl::Status LoadSource(const ModelSource& source,
                        const Parameters& parameters);

}  // namespace traind

#endif  // WORKER_MODEL_WEIGHTS_H_
