#ifndef WORKER_MODEL_DECODER_LAYER_H_
#define WORKER_MODEL_DECODER_LAYER_H_

#include <ATen/core/Tensor.h>
#include <cstdint>
#include <string>
#include "worker/model/attention.h"
#include "worker/model/layers.h"

namespace traind {

Norm DeclareNorm(const Architecture& model, const std::string& name,
                 int64_t width, Parameters& parameters);

// One layer: attention, then an MLP, each normed and added to the residual
// stream. The last addition is left to the next norm, which does it in passing.
class DecoderLayer {
 public:
  // `model` and `parameters` must outlive this.
  DecoderLayer(const Architecture& model, int index, Parameters& parameters);

  // See Linear::PackWeights.
  void PackWeights(const Device& device, at::ScalarType input_type);

  // The input is `previous` plus the workspace's branch; or, without
  // `previous`, already in place. The output is this block's
  // `post_attention_residual` plus the branch.
  void Forward(Pass& pass, const at::Tensor& previous) const;
  // Restores what Backward needs, from the input alone.
  void Recompute(Pass& pass) const;
  // Turns the stream's gradient, and its copy in the branch, from the output's
  // into the input's.
  void Backward(Pass& pass) const;

  // The first that it declared.
  const Parameter& first_parameter() const { return *attention_norm_.weight; }

 private:
  enum class Site { kAttentionWeights = 1, kAttentionOutput, kMlpOutput };

  kernels::DropoutCall DropoutAt(const Pass& pass, Site site) const;
  QueryKeyValue Split(const at::Tensor& projected) const;
  Attention AttentionOf(Pass& pass) const;
  // Works in place on the queries and the keys, or backward on their gradients.
  void NormAndRotate(const Pass& pass, const QueryKeyValue& parts,
                     bool backward) const;
  void Activate(const Pass& pass, bool backward) const;
  void ForwardToActivation(Pass& pass, const at::Tensor& previous) const;

  const Architecture& model_;
  int index_;
  Norm attention_norm_, mlp_norm_;
  // Of the queries and the keys, if the model has them.
  std::vector<Norm> head_norms_;
  Linear query_key_value_, attention_out_, up_, down_;
};

}  // namespace traind

#endif  // WORKER_MODEL_DECODER_LAYER_H_
