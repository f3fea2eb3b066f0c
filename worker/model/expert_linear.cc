#include "worker/model/expert_linear.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

#include "worker/model/layers.h"

namespace traind {
namespace {

at::Tensor RowsOf(const at::Tensor& all, ExpertLinear::Starts starts,
                  int64_t expert) {
  return all.slice(0, starts[expert], starts[expert + 1]);
}

// Returns B with each expert's matrix in one piece. A plain transposition is
// much faster than a copy of LoraBByExpert.
at::Tensor GroupedB(const at::Tensor& b, int64_t experts) {
  return b.view({-1, experts}).t().contiguous().view({experts, b.size(0), -1});
}

FourBitMatrix FourBitMatrixOf(const Parameter& weight, int64_t expert) {
  const int64_t rows = weight.shape[1], columns = weight.shape[2];
  const int64_t bytes = rows * columns / kernels::kFourBitBlockSize *
                        int64_t{sizeof(kernels::FourBitBlock)};
  return {weight.value.narrow(0, expert * bytes, bytes),
          weight.quant_type.value(), rows, columns};
}

}  // namespace

ExpertLinear::ExpertLinear(const Architecture& model, int layer,
                           Projection::Role role, Parameters& parameters) {
  const std::vector<Projection> all = model.ProjectionsOf(layer);
  const Projection& projection =
      *std::ranges::find(all, role, &Projection::role);
  weight_ = DeclareWeight(model, DescribeWeight(model, projection), parameters);
  if (!model.lora.modules.contains(projection.name)) return;
  const LoraLayer adapter = DeclareAdapter(model.lora, projection, parameters);
  a_ = adapter.a;
  b_ = adapter.b;
  scale_ = model.lora.ScaleOf(projection);
}

void ExpertLinear::Forward(const Pass& pass, Starts starts,
                           const at::Tensor& input,
                           const at::Tensor& output) const {
  Multiply(pass, starts, /*backward=*/false, input, output);
}

void ExpertLinear::InputGradient(const Pass& pass, Starts starts,
                                 const at::Tensor& grad_output,
                                 const at::Tensor& grad_input) const {
  Multiply(pass, starts, /*backward=*/true, grad_output, grad_input);
}

void ExpertLinear::Multiply(const Pass& pass, Starts starts, bool backward,
                            const at::Tensor& input,
                            const at::Tensor& output) const {
  const Parameter& weights = weight_->In(pass.adapted);
  const int64_t experts = weights.shape[0];
  // The adapter's update is `first` and then `second`.
  at::Tensor first, second, inner;
  const bool adapted = a_ != nullptr && pass.adapted;
  if (adapted) {
    const at::Tensor a = LoraAByExpert(a_->value, experts);
    const at::Tensor b = GroupedB(b_->value, experts);
    first = backward ? b : a.mT();
    second = backward ? a : b.mT();
    inner = at::empty({input.size(0), a.size(1)}, input.options());
  }
  for (int64_t expert = 0; expert < experts; ++expert) {
    if (starts[expert] == starts[expert + 1]) continue;
    const at::Tensor from = RowsOf(input, starts, expert);
    const at::Tensor to = RowsOf(output, starts, expert);
    const auto multiply = [&](const auto& weight) {
      pass.device.Gemm(from, backward ? weight : weight.t(), to);
    };
    weights.quant_type ? multiply(FourBitMatrixOf(weights, expert))
                       : multiply(weights.value[expert]);
    if (!adapted) continue;
    const at::Tensor between = RowsOf(inner, starts, expert);
    pass.device.Gemm(from, first[expert], between, {.alpha = scale_});
    pass.device.Gemm(between, second[expert], to, {.accumulate = true});
  }
}

void ExpertLinear::AddGradients(const Pass& pass, Starts starts,
                                const at::Tensor& input,
                                const at::Tensor& grad_output) const {
  if (a_ != nullptr) AddAdapterGradients(pass, starts, input, grad_output);
  if (weight_->frozen) return;
  for (int64_t expert = 0; expert < weight_->shape[0]; ++expert) {
    const at::Tensor gradient = weight_->gradient[expert];
    if (starts[expert] < starts[expert + 1]) {
      pass.device.Gemm(RowsOf(grad_output, starts, expert).t(),
                       RowsOf(input, starts, expert), gradient,
                       {.accumulate = pass.accumulate});
    } else if (!pass.accumulate) {
      gradient.zero_();
    }
  }
}

// With inner = scale input A^T, and grad_inner = scale grad_output B:
//   grad_B += grad_output^T inner, and grad_A += grad_inner^T input.
void ExpertLinear::AddAdapterGradients(const Pass& pass, Starts starts,
                                       const at::Tensor& input,
                                       const at::Tensor& grad_output) const {
  const int64_t experts = weight_->shape[0];
  const at::Tensor a = LoraAByExpert(a_->value, experts);
  const at::Tensor b = GroupedB(b_->value, experts);
  const at::Tensor grad_a = LoraAByExpert(a_->gradient, experts);
  const at::Tensor grad_b = at::zeros(b.sizes(), grad_a.options());
  const at::Tensor all_inner =
      at::empty({input.size(0), a.size(1)}, input.options());
  if (!pass.accumulate) grad_a.zero_();
  for (int64_t expert = 0; expert < experts; ++expert) {
    if (starts[expert] == starts[expert + 1]) continue;
    const at::Tensor rows = RowsOf(input, starts, expert);
    const at::Tensor gradient = RowsOf(grad_output, starts, expert);
    const at::Tensor inner = RowsOf(all_inner, starts, expert);
    pass.device.Gemm(rows, a[expert].t(), inner, {.alpha = scale_});
    pass.device.Gemm(gradient.t(), inner, grad_b[expert]);
    pass.device.Gemm(gradient, b[expert], inner, {.alpha = scale_});
    pass.device.Gemm(inner.t(), rows, grad_a[expert], {.accumulate = true});
  }
  pass.AddGradient(b_->gradient.view({-1, experts}),
                   grad_b.view({experts, -1}).t());
}

}  // namespace traind
