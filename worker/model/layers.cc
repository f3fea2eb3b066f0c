#include "worker/model/layers.h"

#include <ATen/ops/cat.h>
#include "worker/model/product.h"

namespace traind {

std::vector<at::Tensor> Linear::Matrices(at::Tensor Parameter::* member) const {
  std::vector<at::Tensor> matrices;
  for (const Part& part : parts_) {
    const at::Tensor& next = part.weight->*member;
    if (in_by_out_) {
      matrices.push_back(next.t());
    } else if (!matrices.empty() && matrices.back().is_alias_of(next) &&
               matrices.back().storage_offset() + matrices.back().numel() ==
                   next.storage_offset()) {
      at::Tensor& last = matrices.back();
      last = last.as_strided({last.size(0) + next.size(0), next.size(1)},
                             next.strides());
    } else {
      matrices.push_back(next);
    }
  }
  return matrices;
}

void Linear::Forward(const Pass& pass, const at::Tensor& input,
                     const at::Tensor& output) const {
  std::vector<at::Tensor> biases;
  for (const Part& part : parts_) {
    if (part.bias != nullptr) biases.push_back(part.bias->value);
  }
  if (biases.size() > 1) biases = {at::cat(biases)};
  int64_t first = 0;
  for (const at::Tensor& weight : Matrices(&Parameter::value)) {
    const int64_t count = weight.size(0);
    Multiply(pass.device, input, weight.t(), output.narrow(1, first, count),
             biases.empty() ? at::Tensor() : biases[0].narrow(0, first, count));
    first += count;
  }
}

void Linear::AddGradients(const Pass& pass, const at::Tensor& input,
                          const at::Tensor& of_output) const {
  int64_t first = 0;
  for (const at::Tensor& gradient : Matrices(&Parameter::gradient)) {
    const at::Tensor part = of_output.narrow(1, first, gradient.size(0));
    if (in_by_out_) {
      AddProduct(pass.device, input.t(), part, gradient.t());
    } else {
      AddProduct(pass.device, part.t(), input, gradient);
    }
    first += gradient.size(0);
  }
  if (parts_[0].bias == nullptr) return;
  const at::Tensor sums = of_output.sum(0, /*keepdim=*/false, at::kFloat);
  first = 0;
  for (const Part& part : parts_) {
    part.bias->gradient.add_(sums.narrow(0, first, part.bias->elements()));
    first += part.bias->elements();
  }
}

void Linear::InputGradient(const Pass& pass, const at::Tensor& of_output,
                           const at::Tensor& of_input) const {
  int64_t first = 0;
  for (const at::Tensor& weight : Matrices(&Parameter::value)) {
    const at::Tensor part = of_output.narrow(1, first, weight.size(0));
    if (first == 0) {
      Multiply(pass.device, part, weight, of_input);
    } else {
      AddProduct(pass.device, part, weight, of_input);
    }
    first += weight.size(0);
  }
}

void Norm::Forward(const Pass& pass, const at::Tensor& input,
                   const at::Tensor& previous) const {
  const Workspace& work = pass.work;
  pass.device.Run(kernels::NormCall{
      .tokens = input.size(0),
      .width = input.size(1),
      .centered = kind == NormKind::kLayerNorm,
      .eps = static_cast<float>(eps),
      .input = FloatsOf(input),
      .previous = FloatsOf(previous),
      .branch = previous.defined() ? ValuesOf(work.branch) : kernels::Values{},
      .weight = ValuesOf(weight->value),
      .bias = bias != nullptr ? ValuesOf(bias->value) : kernels::Values{},
      .output = ValuesOf(work.normed),
      .moments = FloatsOf(work.moments)});
}

void Norm::Backward(const Pass& pass, const at::Tensor& input) const {
  const Workspace& work = pass.work;
  pass.device.Run(
      kernels::NormBackwardCall{.tokens = input.size(0),
                                .width = input.size(1),
                                .centered = kind == NormKind::kLayerNorm,
                                .input = FloatsOf(input),
                                .weight = ValuesOf(weight->value),
                                .moments = FloatsOf(work.moments),
                                .of_output = ValuesOf(work.normed),
                                .of_stream = FloatsOf(work.of_stream),
                                .of_branch = ValuesOf(work.branch),
                                .partial_sums = FloatsOf(work.norm_sums)});
  const at::Tensor sums = work.norm_sums.sum(0).view({2, -1});
  weight->gradient.add_(sums[0]);
  if (bias != nullptr) bias->gradient.add_(sums[1]);
}

}  // namespace traind
