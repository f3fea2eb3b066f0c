#include "worker/model/block.h"

#include <ATen/ops/cat.h>

#include <utility>

namespace traind {
namespace {

// Of the query, the key and the value.
std::vector<int64_t> ProjectionWidths(const Architecture& model) {
  const int64_t shared = model.key_value_heads * model.head_width;
  return {model.heads * model.head_width, shared, shared};
}

}  // namespace

Norm DeclareNorm(const Architecture& model, const std::string& name,
                 Parameters& parameters) {
  Norm norm{.kind = model.norm, .eps = model.norm_eps};
  norm.weight = parameters.Declare(
      {.name = name + ".weight", .shape = {model.width}, .init_mean = 1});
  if (model.norm == NormKind::kLayerNorm) {
    norm.bias =
        parameters.Declare({.name = name + ".bias", .shape = {model.width}});
  }
  return norm;
}

Block::Block(const Architecture& model, int index, Parameters& parameters)
    : model_(model), index_(index) {
  const ModuleNames& names = model.names;
  const std::string prefix =
      names.body + names.layers + std::to_string(index) + ".";
  const auto declare = [&](const std::string& name, int64_t in, int64_t out,
                           bool bias, double deviation) {
    Linear linear{.in_by_out = model.weights_in_by_out};
    if (bias) {
      linear.bias =
          parameters.Declare({.name = prefix + name + ".bias", .shape = {out}});
    }
    if (linear.in_by_out) std::swap(in, out);
    linear.weight = parameters.Declare({.name = prefix + name + ".weight",
                                        .shape = {out, in},
                                        .init_deviation = deviation});
    return linear;
  };

  attention_norm_ =
      DeclareNorm(model, prefix + names.attention_norm, parameters);
  const std::vector<int64_t> widths = ProjectionWidths(model);
  const bool joined = names.query_key_value.size() == 1;
  for (size_t i = 0; i < names.query_key_value.size(); ++i) {
    query_key_value_.push_back(
        declare(names.query_key_value[i], model.width,
                joined ? widths[0] + widths[1] + widths[2] : widths[i],
                model.attention_bias, model.init_deviation));
  }
  attention_out_ = declare(names.attention_out, widths[0], model.width,
                           model.attention_bias, model.residual_init_deviation);

  mlp_norm_ = DeclareNorm(model, prefix + names.mlp_norm, parameters);
  if (!names.mlp_gate.empty()) {
    gate_ = declare(names.mlp_gate, model.width, model.mlp_width,
                    model.mlp_bias, model.init_deviation);
  }
  up_ = declare(names.mlp_up, model.width, model.mlp_width, model.mlp_bias,
                model.init_deviation);
  down_ = declare(names.mlp_down, model.mlp_width, model.width, model.mlp_bias,
                  model.residual_init_deviation);
}

at::Tensor Block::Forward(const Pass& pass, const at::Tensor& input,
                          Saved& saved) const {
  saved.attention_input = attention_norm_.Forward(input, saved.attention_norm);
  const at::Tensor middle = AttentionForward(pass, saved).to(at::kFloat);
  DropoutAt(pass, Site::kAttentionOutput).Apply(middle);
  middle.add_(input);

  saved.mlp_input = mlp_norm_.Forward(middle, saved.mlp_norm);
  const at::Tensor output = MlpForward(saved).to(at::kFloat);
  DropoutAt(pass, Site::kMlpOutput).Apply(output);
  return output.add_(middle);
}

void Block::Backward(const Pass& pass, const Saved& saved,
                     const at::Tensor& gradient) const {
  gradient.add_(mlp_norm_.Backward(
      saved.mlp_norm,
      MlpBackward(saved, DropoutAt(pass, Site::kMlpOutput).Applied(gradient))));
  gradient.add_(attention_norm_.Backward(
      saved.attention_norm,
      AttentionBackward(
          pass, saved,
          DropoutAt(pass, Site::kAttentionOutput).Applied(gradient))));
}

Dropout Block::DropoutAt(const Pass& pass, Site site) const {
  // Site 0 is the embedding's.
  return pass.DropoutAt(4 * index_ + static_cast<int>(site),
                        site == Site::kAttentionWeights
                            ? model_.attention_dropout
                            : model_.residual_dropout);
}

at::Tensor Block::AttentionForward(const Pass& pass, Saved& saved) const {
  std::vector<at::Tensor> parts;
  parts.reserve(query_key_value_.size());
  for (const Linear& linear : query_key_value_) {
    parts.push_back(linear.Forward(saved.attention_input));
  }
  if (parts.size() == 1) {
    parts = parts[0].split_with_sizes(ProjectionWidths(model_), 1);
  }
  for (at::Tensor& part : parts)
    part = part.unflatten(1, {-1, model_.head_width});
  saved.attention.emplace(
      QueryKeyValue{pass.rotation.Forward(parts[0]),
                    pass.rotation.Forward(parts[1]), parts[2]},
      pass.offsets, DropoutAt(pass, Site::kAttentionWeights));
  return attention_out_.Forward(saved.attention->output().flatten(1));
}

at::Tensor Block::AttentionBackward(const Pass& pass, const Saved& saved,
                                    const at::Tensor& gradient) const {
  const at::Tensor& attended = saved.attention->output();
  const QueryKeyValue of = saved.attention->Backward(
      attention_out_.Backward(attended.flatten(1), gradient).view_as(attended));
  std::vector<at::Tensor> parts = {pass.rotation.Backward(of.query).flatten(1),
                                   pass.rotation.Backward(of.key).flatten(1),
                                   of.value.flatten(1)};
  if (query_key_value_.size() == 1) parts = {at::cat(parts, 1)};
  at::Tensor result = query_key_value_[0]
                          .Backward(saved.attention_input, parts[0])
                          .to(at::kFloat);
  for (size_t i = 1; i < parts.size(); ++i) {
    result.add_(query_key_value_[i].Backward(saved.attention_input, parts[i]));
  }
  return result;
}

at::Tensor Block::MlpForward(Saved& saved) const {
  saved.up = up_.Forward(saved.mlp_input);
  if (!gate_) return down_.Forward(Activate(model_.activation, saved.up));
  saved.gate = gate_->Forward(saved.mlp_input);
  return down_.Forward(Activate(model_.activation, saved.gate).mul_(saved.up));
}

// The activation is worked out again: it is cheap, and as large as `up`.
at::Tensor Block::MlpBackward(const Saved& saved,
                              const at::Tensor& gradient) const {
  const Activation kind = model_.activation;
  if (!gate_) {
    const at::Tensor inner = down_.Backward(Activate(kind, saved.up), gradient);
    return up_.Backward(saved.mlp_input,
                        ActivateBackward(kind, saved.up, inner));
  }
  const at::Tensor opening = Activate(kind, saved.gate);
  const at::Tensor inner = down_.Backward(opening.mul(saved.up), gradient);
  return up_.Backward(saved.mlp_input, opening.mul_(inner))
      .to(at::kFloat)
      .add_(gate_->Backward(
          saved.mlp_input,
          ActivateBackward(kind, saved.gate, inner.mul(saved.up))));
}

}  // namespace traind
