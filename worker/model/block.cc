#include "worker/model/block.h"

#include <utility>
#include <vector>

namespace traind {
namespace {

void Rotate(const Pass& pass, const QueryKeyValue& parts, float direction) {
  if (!pass.turns.defined()) return;
  for (const at::Tensor& heads : {parts.query, parts.key}) {
    pass.device.Run(kernels::RotateCall{pass.tokens(), pass.turns.size(2),
                                        HeadsOf(heads), FloatsOf(pass.turns),
                                        direction});
  }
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
  // Projections of one input, by name and width. Their weights follow each
  // other.
  using Outputs = std::vector<std::pair<std::string, int64_t>>;
  const auto declare = [&](const Outputs& outputs, int64_t in, bool bias,
                           double deviation) {
    std::vector<Linear::Part> parts;
    for (const auto& [name, out] : outputs) {
      parts.push_back({parameters.Declare({.name = prefix + name + ".weight",
                                           .shape = model.weights_in_by_out
                                                        ? std::vector{in, out}
                                                        : std::vector{out, in},
                                           .init_deviation = deviation,
                                           .joins_previous = !parts.empty()})});
    }
    for (size_t i = 0; bias && i < parts.size(); ++i) {
      parts[i].bias =
          parameters.Declare({.name = prefix + outputs[i].first + ".bias",
                              .shape = {outputs[i].second}});
    }
    return Linear(std::move(parts), model.weights_in_by_out);
  };

  attention_norm_ =
      DeclareNorm(model, prefix + names.attention_norm, parameters);
  const std::vector<std::string>& projections = names.query_key_value;
  query_key_value_ =
      declare(projections.size() == 1
                  ? Outputs{{projections[0],
                             model.query_width() + 2 * model.key_width()}}
                  : Outputs{{projections[0], model.query_width()},
                            {projections[1], model.key_width()},
                            {projections[2], model.key_width()}},
              model.width, model.attention_bias, model.init_deviation);
  attention_out_ =
      declare({{names.attention_out, model.width}}, model.query_width(),
              model.attention_bias, model.residual_init_deviation);

  mlp_norm_ = DeclareNorm(model, prefix + names.mlp_norm, parameters);
  Outputs up = {{names.mlp_up, model.mlp_width}};
  if (model.gated()) up.emplace(up.begin(), names.mlp_gate, model.mlp_width);
  up_ = declare(up, model.width, model.mlp_bias, model.init_deviation);
  down_ = declare({{names.mlp_down, model.width}}, model.mlp_width,
                  model.mlp_bias, model.residual_init_deviation);
}

void Block::Forward(Pass& pass, const at::Tensor& previous) const {
  const Workspace& work = pass.work;
  ForwardToActivation(pass, previous);
  Activate(pass, /*backward=*/false);
  down_.Forward(pass, work.activated, work.branch);
  pass.Drop(DropoutAt(pass, Site::kMlpOutput), work.branch);
}

void Block::Recompute(Pass& pass) const {
  ForwardToActivation(pass, {});
  pass.work.branch.copy_(pass.work.of_stream);
}

void Block::ForwardToActivation(Pass& pass, const at::Tensor& previous) const {
  const Workspace& work = pass.work;
  const BlockActivations& own = work.blocks[index_];
  attention_norm_.Forward(pass, own.input, previous);
  query_key_value_.Forward(pass, work.normed, own.query_key_value);
  const Attention attention = AttentionOf(pass);
  Rotate(pass, attention.input, 1);
  attention.Forward(pass);
  attention_out_.Forward(pass, own.attended, work.branch);
  pass.Drop(DropoutAt(pass, Site::kAttentionOutput), work.branch);
  mlp_norm_.Forward(pass, own.middle, own.input);
  up_.Forward(pass, work.normed, own.up);
}

void Block::Backward(Pass& pass) const {
  const Workspace& work = pass.work;
  const BlockActivations& own = work.blocks[index_];
  const auto through = [&](const Linear& linear, const Norm& norm,
                           const at::Tensor& input,
                           const at::Tensor& of_output) {
    norm.Forward(pass, input);
    linear.AddGradients(pass, work.normed, of_output);
    linear.InputGradient(pass, of_output, work.normed);
    norm.Backward(pass, input);
  };

  pass.Drop(DropoutAt(pass, Site::kMlpOutput), work.branch);
  down_.InputGradient(pass, work.branch, work.activated);
  Activate(pass, /*backward=*/true);
  down_.AddGradients(pass, work.activated, work.branch);
  through(up_, mlp_norm_, own.middle, own.up);

  pass.Drop(DropoutAt(pass, Site::kAttentionOutput), work.branch);
  attention_out_.AddGradients(pass, own.attended, work.branch);
  attention_out_.InputGradient(pass, work.branch, work.of_attended);
  const Attention attention = AttentionOf(pass);
  const QueryKeyValue of_input = Split(work.of_query_key_value);
  attention.Backward(pass, work.of_attended.view_as(attention.output),
                     of_input);
  Rotate(pass, of_input, -1);
  through(query_key_value_, attention_norm_, own.input,
          work.of_query_key_value);
}

kernels::DropoutCall Block::DropoutAt(const Pass& pass, Site site) const {
  // Site 0 is the embedding's.
  return pass.DropoutAt(4 * index_ + static_cast<int>(site),
                        site == Site::kAttentionWeights
                            ? model_.attention_dropout
                            : model_.residual_dropout);
}

QueryKeyValue Block::Split(const at::Tensor& projected) const {
  const std::vector<at::Tensor> parts =
      projected.unflatten(1, {-1, model_.head_width})
          .split_with_sizes(
              {model_.heads, model_.key_value_heads, model_.key_value_heads},
              1);
  return {parts[0], parts[1], parts[2]};
}

Attention Block::AttentionOf(Pass& pass) const {
  BlockActivations& own = pass.work.blocks[index_];
  return {.input = Split(own.query_key_value),
          .window = 0,
          .dropout = DropoutAt(pass, Site::kAttentionWeights),
          .output = own.attended.unflatten(1, {-1, model_.head_width}),
          .log_sums = own.log_sums,
          .flash_state = own.flash_state};
}

void Block::Activate(const Pass& pass, bool backward) const {
  pass.device.Run(
      kernels::ActivateCall{.tokens = pass.tokens(),
                            .width = model_.mlp_width,
                            .kind = model_.activation,
                            .gated = model_.gated(),
                            .backward = backward,
                            .input = ValuesOf(pass.work.blocks[index_].up),
                            .output = ValuesOf(pass.work.activated)});
}

}  // namespace traind
