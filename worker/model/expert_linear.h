#ifndef WORKER_MODEL_EXPERT_LINEAR_H_
#define WORKER_MODEL_EXPERT_LINEAR_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>

#include "worker/model/config/architecture.h"
#include "worker/model/parameters.h"
#include "worker/model/pass.h"

namespace traind {

// One projection of all of a layer's experts, with its adapter if it has one.
// The rows of its inputs and outputs are sorted by expert: expert e has those
// from starts[e] up to starts[e + 1]. The work thus follows the rows, and not
// the number of experts.
class ExpertLinear {
 public:
  using Starts = std::span<const int64_t>;

  // Declares the parameters of the layer's projection that has this role.
  ExpertLinear(const Architecture& model, int layer, Projection::Role role,
               Parameters& parameters);

  void Forward(const Pass& pass, Starts starts, const at::Tensor& input,
               const at::Tensor& output) const;
  // These two are the backward pass, and may come in either order.
  void AddGradients(const Pass& pass, Starts starts, const at::Tensor& input,
                    const at::Tensor& grad_output) const;
  void InputGradient(const Pass& pass, Starts starts,
                     const at::Tensor& grad_output,
                     const at::Tensor& grad_input) const;

 private:
  // Computes output = input W^T for each expert, or with `backward` input W,
  // where W includes the adapter's update.
  void Multiply(const Pass& pass, Starts starts, bool backward,
                const at::Tensor& input, const at::Tensor& output) const;
  void AddAdapterGradients(const Pass& pass, Starts starts,
                           const at::Tensor& input,
                           const at::Tensor& grad_output) const;

  // Is [experts, out_features, in_features].
  Parameter* weight_ = nullptr;
  // These are in PEFT's layout, and null without an adapter.
  Parameter* a_ = nullptr;
  Parameter* b_ = nullptr;
  double scale_ = 0;
};

// These return views of the matrices of an adapter on experts, as [experts,
// rank, in_features] and [experts, out_features, rank]. PEFT keeps an expert's
// rows of A together, but interleaves the experts' columns of B.
inline at::Tensor LoraAByExpert(const at::Tensor& a, int64_t experts) {
  return a.unflatten(0, {experts, -1});
}
inline at::Tensor LoraBByExpert(const at::Tensor& b, int64_t experts) {
  return b.unflatten(1, {-1, experts}).permute({2, 0, 1});
}

}  // namespace traind

#endif  // WORKER_MODEL_EXPERT_LINEAR_H_
