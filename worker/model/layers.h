// Defines the linear layers and the norms. Their backward passes are written
// out, so no autograd graph is built, and they add straight to the parameters'
// gradients.
//
// With bf16 weights, a Norm gives bf16, and a Linear takes and gives bf16. The
// residual stream, the kernels' arithmetic and the parameters' gradients stay
// fp32.
#ifndef WORKER_MODEL_LAYERS_H_
#define WORKER_MODEL_LAYERS_H_

#include <ATen/core/Tensor.h>

#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>
#include "worker/model/config/architecture.h"
#include "worker/model/lora_layers.h"
#include "worker/model/parameters.h"
#include "worker/model/pass.h"

namespace traind {

// Computes output = input W^T + bias for the projections of one input, whose
// outputs lie side by side. Where their weights do too, they are one product.
class Linear {
 public:
  struct Part {
    Parameter* weight;
    // Either all parts have a bias, or none has.
    Parameter* bias = nullptr;
  };

  Linear() = default;
  explicit Linear(std::vector<Part> parts, LoraLayers adapters = {})
      : parts_(std::move(parts)), adapters_(std::move(adapters)) {}

  // On a CPU, keeps a copy of frozen weights in the kernel's layout for the
  // forward product, and another for the `backward` one. `input_type` is that
  // of the inputs. The weights must be neither sharded nor in 4 bits.
  void PackWeights(Device& device, at::ScalarType input_type, bool backward);

  void Forward(const Pass& pass, const at::Tensor& input,
               const at::Tensor& output) const;
  // Restores what Forward keeps for the backward pass, and has no output.
  void Recompute(const Pass& pass, const at::Tensor& input) const {
    adapters_.Project(pass, input);
  }

  // Adds to the parameters' gradients. With `needs_grad_input`, it then
  // overwrites `input` with the gradient of `input`.
  void Backward(const Pass& pass, const at::Tensor& input,
                const at::Tensor& grad_output,
                bool needs_grad_input = true) const;

  // These are the parts of Backward. BeginBackward comes first, and the other
  // two follow in either order, with no other Linear in between.
  void BeginBackward(const Pass& pass, const at::Tensor& grad_output) const {
    adapters_.BeginBackward(pass, grad_output);
  }
  // Computes grad_W += grad_output^T input, and grad_bias += sum(grad_output).
  void AddGradients(const Pass& pass, const at::Tensor& input,
                    const at::Tensor& grad_output) const;
  // Computes grad_input = grad_output W, or adds that to it.
  void InputGradient(const Pass& pass, const at::Tensor& grad_output,
                     const at::Tensor& grad_input,
                     bool accumulate = false) const;

 private:
  struct Packed {
    at::Tensor forward, backward;
  };

  using Matrix = std::variant<at::Tensor, FourBitMatrix>;

  // Returns the weights or their gradients as [out, in] views, each of which
  // takes one product. `adapted` is as in a Pass.
  static std::vector<Matrix> Matrices(const Device& device,
                                      std::span<const Part> parts,
                                      at::Tensor Parameter::* member,
                                      bool adapted = true);
  // Does the work of AddGradients for some trained parts, and their columns.
  static void AddGradientsOf(const Pass& pass, std::span<const Part> parts,
                             const at::Tensor& input,
                             const at::Tensor& grad_output);
  // Calls visit(matrix, its first row among all, its packed copies) for each of
  // the weights' matrices.
  void ForEachWeight(const Pass& pass, const auto& visit) const;

  std::vector<Part> parts_;
  LoraLayers adapters_;
  // Has an entry for each of the matrices, or is empty.
  std::vector<Packed> packed_;
};

// Is a LayerNorm or an RMSNorm. It writes its output to the space's `normed`.
// Without a weight, Forward and Backward pass their values on unchanged.
struct Norm {
  // With `previous`, it first sets `input` to that plus the space's branch.
  void Forward(const Pass& pass, const NormSpace& space,
               const at::Tensor& input, const at::Tensor& previous = {}) const;
  // Follows a Forward of the same input, once `normed` holds the gradient of
  // the output. It adds the gradient of the input to `grad_residual`, and
  // copies the sum to `branch` if that is defined.
  void Backward(const Pass& pass, const NormSpace& space,
                const at::Tensor& input) const;

  // These two norm a contiguous tensor apart from the residual stream. The
  // second turns the gradient of the output into that of the input.
  void ForwardApart(const Pass& pass, const at::Tensor& input,
                    const at::Tensor& mean_rstd,
                    const at::Tensor& output) const;
  void BackwardApart(const Pass& pass, const at::Tensor& input,
                     const at::Tensor& mean_rstd,
                     const at::Tensor& gradient) const;

  // Applies an RMSNorm to each of the [tokens, heads, head_dim] `heads` in
  // place, or runs backward on their gradients. `saved` keeps the input. If
  // `rope_cos_sin` is defined, it also rotates whole heads.
  void OnHeads(const Pass& pass, const at::Tensor& heads,
               const at::Tensor& saved, const at::Tensor& rope_cos_sin,
               bool backward) const;

  NormKind kind = NormKind::kLayerNorm;
  double eps = 0;
  double weight_offset = 0;
  Parameter* weight = nullptr;
  // Only a LayerNorm has a bias.
  Parameter* bias = nullptr;
};

// Declares one of the model's own parameters, which is frozen if the model is.
// If the adapter has a copy of it, this declares and returns that copy too.
Parameter* DeclareWeight(const Architecture& model, Parameter parameter,
                         Parameters& parameters);

// Returns what declares a projection's weight.
Parameter DescribeWeight(const Architecture& model,
                         const Projection& projection);
// Declares the two matrices of a projection's adapter.
LoraLayer DeclareAdapter(const Lora& lora, const Projection& projection,
                         Parameters& parameters);

// Declares the parameters of a layer's projections of one role, with their
// adapters. The weights follow each other in memory.
Linear DeclareLinear(const Architecture& model, int layer,
                     Projection::Role role, Parameters& parameters);

// Declares the parameters of a norm. `name` is the module's full name.
Norm DeclareNorm(const Architecture& model, const std::string& name,
                 int64_t width, Parameters& parameters);

}  // namespace traind

#endif  // WORKER_MODEL_LAYERS_H_
