#include "worker/model/layers.h"

#include <ATen/ops/addmm.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/gelu_backward.h>
#include <ATen/ops/native_layer_norm.h>
#include <ATen/ops/native_layer_norm_backward.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/silu_backward.h>

#include <tuple>

namespace traind {
namespace {

const char* GeluForm(Activation kind) {
  return kind == Activation::kGeluTanh ? "tanh" : "none";
}

// sum += a b, where the product is not rounded to the factors' type.
void AddProduct(const at::Tensor& a, const at::Tensor& b, at::Tensor sum) {
  if (a.is_cpu() || a.scalar_type() == at::kFloat) {
    sum.addmm_(a.to(at::kFloat), b.to(at::kFloat));
  } else {
    at::addmm_out(sum, sum, a, b, at::kFloat, 1, 1);
  }
}

at::Tensor InFp32(const Parameter* parameter) {
  return parameter->value.to(at::kFloat);
}

}  // namespace

at::Tensor Linear::Forward(const at::Tensor& input) const {
  const at::Tensor matrix = in_by_out ? weight->value : weight->value.t();
  return bias == nullptr ? input.mm(matrix)
                         : at::addmm(bias->value, input, matrix);
}

at::Tensor Linear::Backward(const at::Tensor& input,
                            const at::Tensor& gradient) const {
  if (bias != nullptr) {
    bias->gradient.add_(gradient.sum(0, /*keepdim=*/false, at::kFloat));
  }
  const at::Tensor rounded = gradient.to(input.scalar_type());
  if (in_by_out) {
    AddProduct(input.t(), rounded, weight->gradient);
    return rounded.mm(weight->value.t());
  }
  AddProduct(rounded.t(), input, weight->gradient);
  return rounded.mm(weight->value);
}

at::Tensor Norm::Forward(const at::Tensor& input, Saved& saved) const {
  saved.input = input;
  at::Tensor output;
  if (kind == NormKind::kRmsNorm) {
    saved.inverse_deviation =
        input.square().mean(-1, /*keepdim=*/true).add_(eps).rsqrt_();
    output = input.mul(saved.inverse_deviation).mul_(InFp32(weight));
  } else {
    std::tie(output, saved.mean, saved.inverse_deviation) =
        at::native_layer_norm(input, weight->shape, InFp32(weight),
                              InFp32(bias), eps);
  }
  return output.to(weight->value.scalar_type());
}

at::Tensor Norm::Backward(const Saved& saved,
                          const at::Tensor& gradient) const {
  const at::Tensor of_output = gradient.to(at::kFloat);
  if (kind == NormKind::kRmsNorm) {
    const at::Tensor unit = saved.input.mul(saved.inverse_deviation);
    weight->gradient.add_(of_output.mul(unit).sum(0));
    at::Tensor result = of_output.mul(InFp32(weight));
    const at::Tensor along_unit = result.mul(unit).mean(-1, /*keepdim=*/true);
    return result.addcmul_(unit, along_unit, -1).mul_(saved.inverse_deviation);
  }
  const auto [of_input, of_weight, of_bias] = at::native_layer_norm_backward(
      of_output, saved.input, weight->shape, saved.mean,
      saved.inverse_deviation, InFp32(weight), InFp32(bias),
      {true, true, true});
  weight->gradient.add_(of_weight);
  bias->gradient.add_(of_bias);
  return of_input;
}

at::Tensor Activate(Activation kind, const at::Tensor& input) {
  if (kind == Activation::kRelu) return input.relu();
  if (kind == Activation::kSilu) return at::silu(input);
  return at::gelu(input, GeluForm(kind));
}

at::Tensor ActivateBackward(Activation kind, const at::Tensor& input,
                            const at::Tensor& gradient) {
  if (kind == Activation::kRelu) return gradient.mul(input.gt(0));
  if (kind == Activation::kSilu) return at::silu_backward(gradient, input);
  return at::gelu_backward(gradient, input, GeluForm(kind));
}

Rotation::Rotation(const at::Tensor& positions, const at::Tensor& frequencies) {
  if (frequencies.numel() == 0) return;
  const at::Tensor angles =
      positions.to(at::kFloat).view({-1, 1, 1}).mul(frequencies);
  cosine_ = angles.cos().repeat({1, 1, 2});
  sine_ = angles.sin();
}

at::Tensor Rotation::Turn(const at::Tensor& heads, int direction) const {
  if (!sine_.defined()) return heads;
  at::Tensor turned = heads.mul(cosine_);
  const std::vector<at::Tensor> from = heads.chunk(2, -1);
  const std::vector<at::Tensor> to = turned.chunk(2, -1);
  to[0].addcmul_(from[1], sine_, -direction);
  to[1].addcmul_(from[0], sine_, direction);
  return turned.to(heads.scalar_type());
}

void Dropout::Apply(const at::Tensor& values, int64_t first_token) const {
  if (rate == 0) return;
  TORCH_CHECK(values.is_contiguous());
  const int64_t tokens = values.size(-2);
  const int64_t width = values.size(-1);
  device->Dropout(
      {.values = values.data_ptr<float>(),
       .groups = values.numel() / (tokens * width),
       .tokens = tokens,
       .width = width,
       .token_keys = static_cast<const uint64_t*>(token_keys.const_data_ptr()) +
                     first_token,
       .site = site,
       .rate = static_cast<float>(rate)});
}

at::Tensor Dropout::Applied(const at::Tensor& values) const {
  if (rate == 0) return values;
  at::Tensor copy = values.clone();
  Apply(copy);
  return copy;
}

}  // namespace traind
