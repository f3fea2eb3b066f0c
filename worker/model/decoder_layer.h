#ifndef WORKER_MODEL_DECODER_LAYER_H_
#define WORKER_MODEL_DECODER_LAYER_H_

#include <ATen/core/Tensor.h>

#include <memory>

#include "worker/model/sublayer.h"

namespace traind {

// Runs the layer that a LayerSpec describes. Each norm adds the preceding
// sublayer's result to the residual stream as it reads it, so the layer's last
// addition is left to the next layer's norm.
class DecoderLayer {
 public:
  // Declares the layer's parameters. `model` and `parameters` must outlive it.
  DecoderLayer(const Architecture& model, int index, Parameters& parameters);

  // Throws if a device with these traits cannot run the layer.
  void CheckDevice(const DeviceTraits& traits) const;
  // See Linear::PackWeights.
  void PackWeights(Device& device, at::ScalarType input_type, bool backward);

  // The layer's input is `previous` plus the workspace's `branch`. If
  // `previous` is undefined, the input is already in place. On return, the
  // output is this layer's `post_attention_residual` plus `branch`.
  void Forward(Pass& pass, const at::Tensor& previous) const;
  // Restores what Backward needs from the layer's input alone.
  void Recompute(Pass& pass) const;
  // On entry, `grad_residual` and `branch` hold the gradient of this layer's
  // output. On return, they hold the gradient of its input.
  void Backward(Pass& pass) const;

 private:
  // Holds a sublayer and its norms, in the order of their parameters.
  struct Branch {
    Norm norm;
    std::unique_ptr<Sublayer> sublayer;
    Norm post_norm;
    LayerSite site;
  };

  void ForwardToFeedForward(Pass& pass, const at::Tensor& previous) const;
  void RunBranch(Pass& pass, const Branch& branch, SublayerTensors& own) const;
  void BranchBackward(Pass& pass, const Branch& branch, const at::Tensor& input,
                      SublayerTensors& own, bool needs_grad_input) const;
  void ScaleAndDrop(const Pass& pass, const Branch& branch) const;

  const Architecture& model_;
  const LayerSpec& spec_;
  int index_;
  Branch token_mixer_, feed_forward_;
};

}  // namespace traind

#endif  // WORKER_MODEL_DECODER_LAYER_H_
