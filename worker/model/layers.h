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
#include <vector>
#include "worker/model/architecture.h"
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
  explicit Linear(std::vector<Part> parts, bool in_by_out = false)
      : parts_(std::move(parts)), in_by_out_(in_by_out) {}

  void Forward(const Pass& pass, const at::Tensor& input,
               const at::Tensor& output) const;
  // The two halves of the derivative, in either order.
  void AddGradients(const Pass& pass, const at::Tensor& input,
                    const at::Tensor& of_output) const;
  void InputGradient(const Pass& pass, const at::Tensor& of_output,
                     const at::Tensor& of_input) const;

 private:
  // As [out, in] views, each of one or more parts.
  std::vector<at::Tensor> Matrices(at::Tensor Parameter::* member) const;

  std::vector<Part> parts_;
  bool in_by_out_ = false;
};

// Its output is the workspace's `normed`.
struct Norm {
  // With `previous`, it first sets `input` to that plus the workspace's branch.
  void Forward(const Pass& pass, const at::Tensor& input,
               const at::Tensor& previous = {}) const;
  // After a Forward of the same input, and once `normed` holds its gradient. It
  // adds to the stream's gradient, and copies that to the branch.
  void Backward(const Pass& pass, const at::Tensor& input) const;

  NormKind kind = NormKind::kLayerNorm;
  double eps = 0;
  Parameter* weight = nullptr;
  // Only a layer norm has one.
  Parameter* bias = nullptr;
};

}  // namespace traind

#endif  // WORKER_MODEL_LAYERS_H_
