#include "worker/model/decoder_layer.h"
#include "worker/model/key_value_cache.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

namespace traind {
namespace {

// The dropout sites of adapters start here.
constexpr uint32_t kAdapterSites = 1U << 31;

LoraLayer DeclareAdapter(int64_t rank, const Projection& projection,
                         int64_t first_column, uint32_t site,
                         Parameters& parameters) {
  // As PEFT starts them.
  return {
      .a = parameters.Declare({.name = AdapterTensorName(projection.name, 'A'),
                               .shape = {rank, projection.in},
                               .init_bound = 1 / std::sqrt(projection.in)}),
      .b = parameters.Declare({.name = AdapterTensorName(projection.name, 'B'),
                               .shape = {projection.out, rank}}),
      .first_column = first_column,
      .dropout_site = site};
}

// The weights of its parts follow each other.
Linear DeclareLinear(const Architecture& model, int layer,
                     Projection::Role role, Parameters& parameters) {
  using enum Projection::Role;
  std::vector<Projection> projections = model.ProjectionsOf(layer);
  const Lora& lora = model.lora;
  LoraLayers adapters{
      .scale = lora.rank > 0 ? lora.scale() : 0,
      .dropout = lora.dropout,
      .layer = layer,
      .first_inner_column =
          lora.rank *
          std::ranges::count_if(projections, [&](const Projection& other) {
            return other.role < role;
          })};
  std::erase_if(projections,
                [&](const Projection& other) { return other.role != role; });
  std::vector<Linear::Part> parts;
  parts.reserve(projections.size());
  for (const auto& [ignored, name, in, out, bias] : projections) {
    parts.push_back({parameters.Declare(
        {.name = name + ".weight",
         .shape = model.weights_in_by_out ? std::vector{in, out}
                                          : std::vector{out, in},
         .init_std = role == kAttentionOut || role == kDown
                         ? model.residual_init_std
                         : model.init_std,
         .frozen = model.frozen,
         .joins_previous = !parts.empty()})});
  }
  int64_t column = 0;
  for (size_t i = 0; i < parts.size(); column += projections[i++].out) {
    const Projection& projection = projections[i];
    if (projection.bias) {
      parts[i].bias = parameters.Declare({.name = projection.name + ".bias",
                                          .shape = {projection.out},
                                          .frozen = model.frozen});
    }
    if (!lora.modules.contains(projection.name)) continue;
    adapters.all.push_back(DeclareAdapter(
        lora.rank, projection, column,
        kAdapterSites + 16 * layer + 4 * static_cast<int>(role) + i,
        parameters));
  }
  return Linear(std::move(parts), model.weights_in_by_out, std::move(adapters));
}

}  // namespace

Norm DeclareNorm(const Architecture& model, const std::string& name,
                 int64_t width, Parameters& parameters) {
  Norm norm{.kind = model.norm, .eps = model.norm_eps};
  norm.weight = parameters.Declare({.name = name + ".weight",
                                    .shape = {width},
                                    .init_mean = 1,
                                    .frozen = model.frozen});
  if (model.norm == NormKind::kLayerNorm) {
    norm.bias = parameters.Declare(
        {.name = name + ".bias", .shape = {width}, .frozen = model.frozen});
  }
  return norm;
}

DecoderLayer::DecoderLayer(const Architecture& model, int index,
                           Parameters& parameters)
    : model_(model), index_(index) {
  using enum Projection::Role;
  const ModuleNames& names = model.names;
  const auto norm = [&](const std::string& name, int64_t width) {
    return DeclareNorm(model, names.LayerPrefix(index) + name, width,
                       parameters);
  };
  attention_norm_ = norm(names.attention_norm, model.hidden_size);
  query_key_value_ = DeclareLinear(model, index, kQueryKeyValue, parameters);
  if (model.has_qk_norm()) {
    // One kernel norms and rotates a head, and takes no other kind of either.
    TORCH_CHECK(model.norm == NormKind::kRmsNorm &&
                2 * std::ssize(model.inv_freq) == model.head_dim);
    head_norms_ = {norm(names.query_norm, model.head_dim),
                   norm(names.key_norm, model.head_dim)};
  }
  attention_out_ = DeclareLinear(model, index, kAttentionOut, parameters);
  mlp_norm_ = norm(names.mlp_norm, model.hidden_size);
  up_ = DeclareLinear(model, index, kUp, parameters);
  down_ = DeclareLinear(model, index, kDown, parameters);
}

void DecoderLayer::PackWeights(const Device& device,
                               at::ScalarType input_type) {
  for (Linear* linear : {&query_key_value_, &attention_out_, &up_, &down_})
    linear->PackWeights(device, input_type);
}

void DecoderLayer::Forward(Pass& pass, const at::Tensor& previous) const {
  const Workspace& work = pass.work;
  ForwardToActivation(pass, previous);
  Activate(pass, /*backward=*/false);
  down_.Forward(pass, work.activated, work.branch);
  pass.Drop(DropoutAt(pass, Site::kMlpOutput), work.branch);
}

void DecoderLayer::Recompute(Pass& pass) const {
  ForwardToActivation(pass, {});
  pass.work.branch.copy_(pass.work.grad_residual);
}

void DecoderLayer::ForwardToActivation(Pass& pass,
                                       const at::Tensor& previous) const {
  const Workspace& work = pass.work;
  const LayerActivations& own = work.blocks[index_];
  attention_norm_.Forward(pass.device, work, own.input, previous);
  query_key_value_.Forward(pass, work.normed, own.query_key_value);
  const Attention attention = AttentionOf(pass);
  NormAndRotate(pass, attention.input, /*backward=*/false);
  if (pass.cache != nullptr) {
    pass.cache->Attend(index_, attention, pass);
  } else {
    attention.Forward(pass);
  }
  attention_out_.Forward(pass, own.attention_output, work.branch);
  pass.Drop(DropoutAt(pass, Site::kAttentionOutput), work.branch);
  if (model_.parallel_residual) {
    own.post_attention_residual.copy_(own.input).add_(work.branch);
    mlp_norm_.Forward(pass.device, work, own.input);
  } else {
    mlp_norm_.Forward(pass.device, work, own.post_attention_residual,
                      own.input);
  }
  up_.Forward(pass, work.normed, own.up);
}

void DecoderLayer::Backward(Pass& pass) const {
  const Workspace& work = pass.work;
  const LayerActivations& own = work.blocks[index_];
  const auto through =
      [&](const Linear& linear, const Norm& norm, const at::Tensor& input,
          const at::Tensor& grad_output, const NormSpace& space) {
        norm.Forward(pass.device, space, input);
        linear.BeginBackward(pass, grad_output);
        linear.AddGradients(pass, work.normed, grad_output);
        // Nothing that is trained comes before a frozen model's first
        // projections.
        if (model_.frozen && index_ == 0 && &linear == &query_key_value_)
          return;
        linear.InputGradient(pass, grad_output, work.normed);
        norm.Backward(pass, space, input);
      };

  pass.Drop(DropoutAt(pass, Site::kMlpOutput), work.branch);
  down_.BeginBackward(pass, work.branch);
  down_.InputGradient(pass, work.branch, work.activated);
  Activate(pass, /*backward=*/true);
  // Recompute stopped before the activation, which is in place only now.
  if (pass.recompute) down_.Recompute(pass, work.activated);
  down_.AddGradients(pass, work.activated, work.branch);
  if (model_.parallel_residual) {
    // The attention's result did not pass through the MLP.
    work.branch.copy_(work.grad_residual);
    NormSpace without_branch = static_cast<const NormSpace&>(work);
    without_branch.branch.reset();
    through(up_, mlp_norm_, own.input, own.up, without_branch);
  } else {
    through(up_, mlp_norm_, own.post_attention_residual, own.up, work);
  }

  pass.Drop(DropoutAt(pass, Site::kAttentionOutput), work.branch);
  attention_out_.BeginBackward(pass, work.branch);
  attention_out_.AddGradients(pass, own.attention_output, work.branch);
  attention_out_.InputGradient(pass, work.branch, work.grad_attention_output);
  const Attention attention = AttentionOf(pass);
  const QueryKeyValue grad_input = Split(work.grad_query_key_value);
  attention.Backward(pass, work.grad_attention_output.view_as(attention.output),
                     grad_input);
  NormAndRotate(pass, grad_input, /*backward=*/true);
  through(query_key_value_, attention_norm_, own.input,
          work.grad_query_key_value, work);
}

void DecoderLayer::NormAndRotate(const Pass& pass, const QueryKeyValue& parts,
                                 bool backward) const {
  if (!pass.rope_cos_sin.defined()) return;
  for (const int i : {0, 1}) {
    const kernels::Heads heads = HeadsOf(i == 0 ? parts.query : parts.key);
    if (head_norms_.empty()) {
      pass.device.Run(kernels::RopeCall{
          pass.tokens(), pass.rope_cos_sin.size(2), heads,
          FloatsOf(pass.rope_cos_sin), backward ? -1.0f : 1.0f});
      continue;
    }
    const Parameter& weight = *head_norms_[i].weight;
    pass.device.Run(kernels::HeadNormCall{
        .tokens = pass.tokens(),
        .head_dim = model_.head_dim,
        .eps = static_cast<float>(model_.norm_eps),
        .backward = backward,
        .heads = heads,
        .saved = ValuesOf(pass.work.blocks[index_].unnormed[i]),
        .weight = ValuesOf(weight.value),
        .rope_cos_sin = FloatsOf(pass.rope_cos_sin),
        .partial_sums = FloatsOf(pass.work.head_norm_sums)});
    if (backward && !weight.frozen)
      pass.AddGradient(weight.gradient, pass.work.head_norm_sums.sum(0));
  }
}

kernels::DropoutCall DecoderLayer::DropoutAt(const Pass& pass,
                                             Site site) const {
  // Site 0 is the embedding's.
  return pass.DropoutAt(4 * index_ + static_cast<int>(site),
                        site == Site::kAttentionWeights
                            ? model_.attention_dropout
                            : model_.residual_dropout);
}

QueryKeyValue DecoderLayer::Split(const at::Tensor& projected) const {
  const std::vector<at::Tensor> parts =
      model_.interleaved_heads
          ? projected.unflatten(1, {-1, 3, model_.head_dim}).unbind(2)
          : projected.unflatten(1, {-1, model_.head_dim})
                .split_with_sizes(
                    {model_.num_attention_heads, model_.num_key_value_heads,
                     model_.num_key_value_heads},
                    1);
  return {parts[0], parts[1], parts[2]};
}

Attention DecoderLayer::AttentionOf(Pass& pass) const {
  LayerActivations& own = pass.work.blocks[index_];
  return {.input = Split(own.query_key_value),
          .window = model_.WindowOf(index_),
          .dropout = DropoutAt(pass, Site::kAttentionWeights),
          .output = own.attention_output.unflatten(1, {-1, model_.head_dim}),
          .logsumexp = own.logsumexp,
          .flash_state = own.flash_state};
}

void DecoderLayer::Activate(const Pass& pass, bool backward) const {
  pass.device.Run(
      kernels::ActivateCall{.tokens = pass.tokens(),
                            .width = model_.intermediate_size,
                            .kind = model_.activation,
                            .gated = model_.gated(),
                            .backward = backward,
                            .input = ValuesOf(pass.work.blocks[index_].up),
                            .output = ValuesOf(pass.work.activated)});
}

}  // namespace traind
