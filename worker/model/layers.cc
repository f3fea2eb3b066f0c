#include "worker/model/layers.h"

#include <ATen/ops/cat.h>
#include "worker/model/product.h"

namespace traind {
namespace {

// Room for a tensor like `other`.
at::Tensor DroppedLike(const Pass& pass, const at::Tensor& other) {
  return pass.work.dropped.narrow(1, 0, other.numel()).view(other.sizes());
}

at::Tensor AfterDropout(const LowRank& adapter, const Pass& pass,
                        const at::Tensor& input) {
  const kernels::DropoutCall dropout =
      pass.DropoutAt(adapter.dropout_site, adapter.dropout);
  if (dropout.rate == 0) return input;
  at::Tensor dropped = DroppedLike(pass, input).copy_(input);
  pass.Drop(dropout, dropped);
  return dropped;
}

// The workspace's `low_rank`, set to the scaled product.
at::Tensor Narrowed(const LowRank& adapter, const Pass& pass,
                    const at::Tensor& rows, const at::Tensor& matrix) {
  Multiply(pass.device, rows, matrix, pass.work.low_rank);
  return pass.work.low_rank.mul_(adapter.scale);
}

}  // namespace

void LowRank::Forward(const Pass& pass, const at::Tensor& input,
                      const at::Tensor& output) const {
  AddProduct(
      pass.device,
      Narrowed(*this, pass, AfterDropout(*this, pass, input), a->value.t()),
      b->value.t(), output);
}

void LowRank::AddGradients(const Pass& pass, const at::Tensor& input,
                           const at::Tensor& of_output) const {
  const at::Tensor kept = AfterDropout(*this, pass, input);
  AddProduct(pass.device, of_output.t(),
             Narrowed(*this, pass, kept, a->value.t()), b->gradient);
  AddProduct(pass.device, Narrowed(*this, pass, of_output, b->value).t(), kept,
             a->gradient);
}

void LowRank::InputGradient(const Pass& pass, const at::Tensor& of_output,
                            const at::Tensor& of_input) const {
  const at::Tensor inner = Narrowed(*this, pass, of_output, b->value);
  if (dropout == 0) return AddProduct(pass.device, inner, a->value, of_input);
  const at::Tensor of_kept = DroppedLike(pass, of_input);
  Multiply(pass.device, inner, a->value, of_kept);
  pass.Drop(pass.DropoutAt(dropout_site, dropout), of_kept);
  of_input.add_(of_kept);
}

void Linear::VisitAdapters(
    const at::Tensor& outputs,
    absl::FunctionRef<void(const LowRank&, const at::Tensor&)> visit) const {
  int64_t first = 0;
  for (const Part& part : parts_) {
    const int64_t count = part.weight->shape[in_by_out_ ? 1 : 0];
    if (part.adapter) visit(*part.adapter, outputs.narrow(1, first, count));
    first += count;
  }
}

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
  VisitAdapters(output, [&](const LowRank& adapter, const at::Tensor& part) {
    adapter.Forward(pass, input, part);
  });
}

void Linear::AddGradients(const Pass& pass, const at::Tensor& input,
                          const at::Tensor& of_output) const {
  VisitAdapters(of_output, [&](const LowRank& adapter, const at::Tensor& part) {
    adapter.AddGradients(pass, input, part);
  });
  if (parts_[0].weight->frozen) return;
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
  VisitAdapters(of_output, [&](const LowRank& adapter, const at::Tensor& part) {
    adapter.InputGradient(pass, part, of_input);
  });
}

void Norm::Forward(Device& device, const NormSpace& space,
                   const at::Tensor& input, const at::Tensor& previous) const {
  device.Run(kernels::NormCall{
      .tokens = input.size(0),
      .width = input.size(1),
      .centered = kind == NormKind::kLayerNorm,
      .eps = static_cast<float>(eps),
      .input = FloatsOf(input),
      .previous = FloatsOf(previous),
      .branch = previous.defined() ? ValuesOf(space.branch) : kernels::Values{},
      .weight = ValuesOf(weight->value),
      .bias = bias != nullptr ? ValuesOf(bias->value) : kernels::Values{},
      .output = ValuesOf(space.normed),
      .moments = FloatsOf(space.moments)});
}

void Norm::Backward(Device& device, const NormSpace& space,
                    const at::Tensor& input) const {
  device.Run(
      kernels::NormBackwardCall{.tokens = input.size(0),
                                .width = input.size(1),
                                .centered = kind == NormKind::kLayerNorm,
                                .input = FloatsOf(input),
                                .weight = ValuesOf(weight->value),
                                .moments = FloatsOf(space.moments),
                                .of_output = ValuesOf(space.normed),
                                .of_stream = FloatsOf(space.of_stream),
                                .of_branch = ValuesOf(space.branch),
                                .partial_sums = FloatsOf(space.norm_sums)});
  if (weight->frozen) return;
  const at::Tensor sums = space.norm_sums.sum(0).view({2, -1});
  weight->gradient.add_(sums[0]);
  if (bias != nullptr) bias->gradient.add_(sums[1]);
}

}  // namespace traind
