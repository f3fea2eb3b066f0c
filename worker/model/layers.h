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
#include <optional>
#include <vector>
#include "absl/functional/function_ref.h"
#include "worker/model/architecture.h"
#include "worker/model/parameters.h"
#include "worker/model/pass.h"

namespace traind {

// An adapter's addition to one projection. Its inner values are worked out
// again, as they are cheap.
struct LowRank {
  // As Linear's, but each adds to its result.
  void Forward(const Pass& pass, const at::Tensor& input,
               const at::Tensor& output) const;
  void AddGradients(const Pass& pass, const at::Tensor& input,
                    const at::Tensor& of_output) const;
  void InputGradient(const Pass& pass, const at::Tensor& of_output,
                     const at::Tensor& of_input) const;

  // [rank, in] and [out, rank]
  Parameter* a;
  Parameter* b;
  double scale;
  double dropout;
  uint32_t dropout_site;
};

// Projections of one input, whose outputs lie side by side. Where their weights
// do too, they are one product.
class Linear {
 public:
  struct Part {
    Parameter* weight;
    // All parts have one, or none.
    Parameter* bias = nullptr;
    std::optional<LowRank> adapter;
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

  // Calls `visit` with each adapter, and its columns of `outputs`.
  void VisitAdapters(
      const at::Tensor& outputs,
      absl::FunctionRef<void(const LowRank&, const at::Tensor&)> visit) const;

  std::vector<Part> parts_;
  bool in_by_out_ = false;
};

// Its output is the space's `normed`.
struct Norm {
  // With `previous`, it first sets `input` to that plus the space's branch.
  void Forward(Device& device, const NormSpace& space, const at::Tensor& input,
               const at::Tensor& previous = {}) const;
  // After a Forward of the same input, and once `normed` holds its gradient. It
  // adds to the stream's gradient, and copies that to the branch if there is
  // one.
  void Backward(Device& device, const NormSpace& space,
                const at::Tensor& input) const;

  NormKind kind = NormKind::kLayerNorm;
  double eps = 0;
  Parameter* weight = nullptr;
  // Only a layer norm has one.
  Parameter* bias = nullptr;
};

}  // namespace traind

#endif  // WORKER_MODEL_LAYERS_H_
