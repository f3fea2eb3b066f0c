// The parts of a decoder that have parameters, each with its derivative written
// out: no autograd graph is built, and gradients are added straight to the
// parameters'.
//
// With bf16 weights, a Norm gives bf16 and a Linear takes and gives it. The
// residual stream, the kernels' arithmetic and the parameters' gradients stay
// fp32.
#ifndef WORKER_MODEL_LAYERS_H_
#define WORKER_MODEL_LAYERS_H_

#include <ATen/core/Tensor.h>
#include <utility>
#include <vector>
#include "worker/model/architecture.h"
#include "worker/model/lora_layers.h"
#include "worker/model/parameters.h"
#include "worker/model/pass.h"

namespace traind {

// Projections of one input, whose outputs lie side by side. Where their weights
// do too, they are one product.
class Linear {
 public:
  struct Part {
    Parameter* weight;
    // All parts have one, or none.
    Parameter* bias = nullptr;
  };

  Linear() = default;
  explicit Linear(std::vector<Part> parts, bool in_by_out = false,
                  LoraLayers adapters = {})
      : parts_(std::move(parts)),
        in_by_out_(in_by_out),
        adapters_(std::move(adapters)) {}

  // On a CPU, keeps two copies of frozen weights in the kernel's layout, for
  // the forward and the backward product. `input_type` is that of the inputs.
  void PackWeights(const Device& device, at::ScalarType input_type);

  void Forward(const Pass& pass, const at::Tensor& input,
               const at::Tensor& output) const;
  // Restores what Forward keeps for the backward pass, and has no output.
  void Recompute(const Pass& pass, const at::Tensor& input) const {
    adapters_.Project(pass, input);
  }

  // Comes before the two halves of the derivative, which follow in either order
  // and with no other Linear in between.
  void BeginBackward(const Pass& pass, const at::Tensor& grad_output) const {
    adapters_.BeginBackward(pass, grad_output);
  }
  void AddGradients(const Pass& pass, const at::Tensor& input,
                    const at::Tensor& grad_output) const;
  void InputGradient(const Pass& pass, const at::Tensor& grad_output,
                     const at::Tensor& grad_input) const;

 private:
  struct Packed {
    at::Tensor forward, backward;
  };

  // As [out, in] views, each of which takes one product.
  std::vector<at::Tensor> Matrices(const Device& device,
                                   at::Tensor Parameter::* member) const;
  Packed PackedOf(size_t matrix) const {
    return packed_.empty() ? Packed() : packed_[matrix];
  }

  std::vector<Part> parts_;
  bool in_by_out_ = false;
  LoraLayers adapters_;
  // For each of the matrices, or empty.
  std::vector<Packed> packed_;
};

// Its output is the space's `normed`.
struct Norm {
  // With `previous`, it first sets `input` to that plus the space's branch.
  void Forward(Device& device, const NormSpace& space, const at::Tensor& input,
               const at::Tensor& previous = {}) const;
  // After a Forward of the same input, and once `normed` holds its gradient. It
  // adds to the stream's gradient, and copies that to the branch if there is
  // one.
  void Backward(const Pass& pass, const NormSpace& space,
                const at::Tensor& input) const;

  NormKind kind = NormKind::kLayerNorm;
  double eps = 0;
  Parameter* weight = nullptr;
  // Only a layer norm has one.
  Parameter* bias = nullptr;
};

}  // namespace traind

#endif  // WORKER_MODEL_LAYERS_H_
