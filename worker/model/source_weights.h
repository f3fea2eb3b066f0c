// Finds the parameters' tensors among those that a model's files hold.
#ifndef WORKER_MODEL_SOURCE_WEIGHTS_H_
#define WORKER_MODEL_SOURCE_WEIGHTS_H_

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "worker/model/bitsandbytes.h"
#include "worker/model/model_source.h"
#include "worker/model/parameters.h"
#include "worker/model/safetensors.h"

namespace traind {

// Returns a read-only view of each parameter's stored tensor, in order. A
// view's pages leave the resident memory when it is destroyed. The error names
// a tensor that is missing, has the wrong shape, or has no place in the model.
absl::StatusOr<NamedTensors> ViewWeights(
    const std::deque<Parameter>& parameters, const ModuleNames& names,
    StoredTensors stored);

// Returns a view's values at an address that arithmetic can use, as older files
// put tensors at any byte. It may copy, so take one tensor or slice at a time.
at::Tensor Aligned(const at::Tensor& view);

// Returns a stored matrix in the form that four_bit.h describes.
at::Tensor BlocksOf(const FourBitTensor& stored);

// Describes the matrices of a weight of experts, as files have them that store
// each expert apart. It returns none for any other parameter.
std::vector<Parameter> ExpertMatricesOf(const Parameter& parameter,
                                        const ModuleNames& names);

// Reads the weights of a source one at a time, so that they need never be in
// memory together.
class SourceWeights {
 public:
  // It checks all tensors, and fails as ViewWeights does.
  static absl::StatusOr<SourceWeights> Open(
      const ModelSource& source, const std::deque<Parameter>& parameters);

  // Returns what Parameter::Assign takes, though it may be unaligned. Where the
  // vocabulary has grown, a table's new rows are the mean of the others.
  at::Tensor Read(const Parameter& parameter) const;
  // Returns the values that the model computes with, in the parameter's shape.
  // For a 4-bit parameter, those are the rounded ones.
  at::Tensor ReadRounded(const Parameter& parameter) const;

 private:
  at::Tensor JoinExperts(const Parameter& parameter) const;

  StoredTensors plain_;
  // Maps a weight of experts to its matrices, if the files have each apart.
  std::map<std::string, std::vector<Parameter>> expert_matrices_;
  std::map<std::string, FourBitTensor> four_bit_;
};

}  // namespace traind

#endif  // WORKER_MODEL_SOURCE_WEIGHTS_H_
