// Runs the linear attention of Qwen3.5. With the projections qkv, z, b and a:
//
//   query, key, value = convolution(qkv)
//   beta              = sigmoid(b)
//   log_decay         = -exp(A_log) * softplus(a + dt_bias)
//   result            = out_proj(norm(delta_rule(...)) * silu(z))
//
// The backward pass replaces each saved tensor by its gradient.

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/softplus.h>
#include <ATen/ops/sum.h>

#include <algorithm>

#include "worker/model/sublayer.h"

namespace traind {
namespace {

using kernels::ConvolutionCall;
using kernels::DeltaRuleCall;

enum Saved {
  // Holds qkv, z, b and a side by side.
  kProjected,
  kConvolved,
  kLogDecay,
  kBeta,
  kStates,
  // Holds z and the normed output side by side, as ActivateCall takes them.
  kGateAndOutput,
  kUnnormedOutput,
};

enum Scratch {
  kGatedOutput,
  kKernelScratch,
  // If value heads share key heads, this holds what each passes to its query
  // and its key.
  kGradQueryAndKey,
  kGradConvolutionSums,
};

int64_t WorkersFor(const GatedDeltaNetSpec& spec, int64_t tokens,
                   const DeviceTraits& traits) {
  return std::min(traits.delta_rule_workers, tokens * spec.num_value_heads);
}

// Returns the width of qkv, z, b and a, with padding that aligns each row.
int64_t ProjectedStride(const GatedDeltaNetSpec& spec) {
  return kernels::RoundUp(
      spec.conv_width() + spec.value_width() + 2 * spec.num_value_heads, 8);
}

class GatedDeltaNet : public Sublayer {
 public:
  GatedDeltaNet(const GatedDeltaNetSpec& spec, const Architecture& model,
                int layer, Parameters& parameters)
      : spec_(spec), layer_(layer) {
    using Role = Projection::Role;
    const std::string prefix = model.names.LayerPrefix(layer) + spec.prefix;
    const auto declare = [&](Parameter parameter) {
      parameter.name.insert(0, prefix);
      return DeclareWeight(model, std::move(parameter), parameters);
    };
    in_ = DeclareLinear(model, layer, Role::kQueryKeyValue, parameters);
    conv_weight_ =
        declare({.name = "conv1d.weight",
                 .shape = {spec.conv_width(), 1, spec.conv_kernel_dim},
                 .init_std = model.init_std});
    dt_bias_ = declare(
        {.name = "dt_bias", .shape = {spec.num_value_heads}, .init_mean = 1});
    // A starts uniform from 0.01 to 16, as in Transformers.
    a_log_ = declare({.name = "A_log",
                      .shape = {spec.num_value_heads},
                      .init_mean = 8.005,
                      .init_bound = 7.995,
                      .init_takes_log = true});
    // Unlike the model's other norms, this one multiplies by its plain weight.
    norm_ = {.kind = NormKind::kRmsNorm,
             .eps = model.norm_eps,
             .weight = declare({.name = "norm.weight",
                                .shape = {spec.value_head_dim},
                                .init_mean = 1})};
    out_ = DeclareLinear(model, layer, Role::kAttentionOut, parameters);
  }

  void CheckDevice(const DeviceTraits& traits) const override {
    TORCH_CHECK(spec_.value_head_dim <= traits.widest_normed_head,
                "linear_value_head_dim: on a GPU, it can be at most ",
                traits.widest_normed_head);
  }

  void Forward(Pass& pass, SublayerTensors& own) const override {
    const Projected projected = Split(own);
    in_.Forward(pass, pass.work.normed, projected.all);
    own.saved[kBeta].copy_(projected.b).sigmoid_();
    own.saved[kLogDecay].copy_(LogDecayOf(pass, projected.a));
    if (pass.cached.cache != nullptr) {
      for (int64_t segment = 0; segment < std::ssize(pass.cached.slots);
           ++segment)
        MixWithCache(pass, own, segment);
    } else {
      Convolve(pass, pass.positions, projected.qkv, own.saved[kConvolved],
               {ConvolutionCall::Stage::kForward});
      pass.device.Run(Describe(pass, own));
    }
    norm_.OnHeads(pass, Output(own), own.saved[kUnnormedOutput], {},
                  /*backward=*/false);
    Gate(own).copy_(projected.z);
    ApplyGate(pass, own, /*backward=*/false);
    out_.Forward(pass, own.scratch[kGatedOutput], pass.work.branch);
  }

  void Backward(const Pass& pass, SublayerTensors& own,
                bool needs_grad_input) const override {
    const Projected projected = Split(own);
    const at::Tensor& grad_output = pass.work.branch;
    out_.BeginBackward(pass, grad_output);
    out_.InputGradient(pass, grad_output, own.scratch[kGatedOutput]);
    ApplyGate(pass, own, /*backward=*/true);
    out_.AddGradients(pass, own.scratch[kGatedOutput], grad_output);
    projected.z.copy_(Gate(own));
    norm_.OnHeads(pass, Output(own), own.saved[kUnnormedOutput], {},
                  /*backward=*/true);
    DeltaRuleBackward(pass, own);
    GatesBackward(pass, own);

    using enum ConvolutionCall::Stage;
    const bool trains = !conv_weight_->frozen;
    const at::Tensor& sums = own.scratch[kGradConvolutionSums];
    Convolve(pass, pass.positions, projected.qkv, own.saved[kConvolved],
             trains ? std::vector{kGradSum, kGradWeight, kGradInput}
                    : std::vector{kGradSum, kGradInput},
             sums);
    if (trains) {
      pass.AddGradient(conv_weight_->gradient.select(1, 0),
                       sums.sum(0).view({spec_.conv_kernel_dim, -1}).t());
    }
    in_.Backward(pass, pass.work.normed, projected.all, needs_grad_input);
  }

  std::vector<Linear*> linears() override { return {&in_, &out_}; }

 private:
  struct Projected {
    at::Tensor all, qkv, z, b, a;
  };

  Projected Split(const SublayerTensors& own) const {
    const int64_t heads = spec_.num_value_heads;
    const at::Tensor all = own.saved[kProjected].narrow(
        1, 0, spec_.conv_width() + spec_.value_width() + 2 * heads);
    const std::vector<at::Tensor> parts = all.split_with_sizes(
        {spec_.conv_width(), spec_.value_width(), heads, heads}, 1);
    return {all, parts[0], parts[1], parts[2], parts[3]};
  }

  QueryKeyValue HeadsIn(const at::Tensor& convolved) const {
    const std::vector<at::Tensor> parts = convolved.split_with_sizes(
        {spec_.key_width(), spec_.key_width(), spec_.value_width()}, 1);
    return {parts[0].unflatten(1, {-1, spec_.key_head_dim}),
            parts[1].unflatten(1, {-1, spec_.key_head_dim}),
            parts[2].unflatten(1, {-1, spec_.value_head_dim})};
  }

  at::Tensor Gate(const SublayerTensors& own) const {
    return own.saved[kGateAndOutput].slice(1, 0, spec_.value_width());
  }
  at::Tensor Output(const SublayerTensors& own) const {
    return own.saved[kGateAndOutput]
        .slice(1, spec_.value_width())
        .unflatten(1, {-1, spec_.value_head_dim});
  }

  at::Tensor DecayRates(const Pass& pass) const {
    return a_log_->In(pass.adapted).value.to(at::kFloat).exp().neg_();
  }
  at::Tensor Biased(const Pass& pass, const at::Tensor& a) const {
    return a.to(at::kFloat).add(dt_bias_->In(pass.adapted).value);
  }
  at::Tensor LogDecayOf(const Pass& pass, const at::Tensor& a) const {
    return at::softplus(Biased(pass, a)).mul_(DecayRates(pass));
  }

  DeltaRuleCall Describe(const Pass& pass, const SublayerTensors& own) const {
    const auto [query, key, value] = HeadsIn(own.saved[kConvolved]);
    return {.cu_seqlens = pass.device_cu_seqlens.const_data_ptr<int32_t>(),
            .segments = std::ssize(pass.cu_seqlens) - 1,
            .key_dim = spec_.key_head_dim,
            .value_dim = spec_.value_head_dim,
            .query = HeadsOf(query),
            .key = HeadsOf(key),
            .value = HeadsOf(value),
            .output = HeadsOf(Output(own)),
            .log_decay = FloatsOf(own.saved[kLogDecay]),
            .beta = FloatsOf(own.saved[kBeta]),
            .states = FloatsOf(own.saved[kStates]),
            .scratch = FloatsOf(own.scratch[kKernelScratch]),
            .workers = WorkersFor(spec_, pass.tokens(), pass.device.traits())};
  }

  void DeltaRuleBackward(const Pass& pass, const SublayerTensors& own) const {
    DeltaRuleCall call = Describe(pass, own);
    call.backward = true;
    call.grad_query = call.query;
    call.grad_key = call.key;
    call.grad_value = call.value;
    if (spec_.num_value_heads == spec_.num_key_heads)
      return pass.device.Run(call);
    // It is [tokens, 2, key heads, value heads of each, key_head_dim].
    const at::Tensor parts = own.scratch[kGradQueryAndKey].unflatten(
        1, {2, spec_.num_key_heads, -1, spec_.key_head_dim});
    call.grad_query = HeadsOf(parts.select(1, 0).flatten(1, 2));
    call.grad_key = HeadsOf(parts.select(1, 1).flatten(1, 2));
    pass.device.Run(call);
    at::Tensor sums = own.saved[kConvolved]
                          .slice(1, 0, 2 * spec_.key_width())
                          .unflatten(1, {2, -1, spec_.key_head_dim});
    at::sum_out(sums, parts, 3);
  }

  void GatesBackward(const Pass& pass, const SublayerTensors& own) const {
    const Projected projected = Split(own);
    const at::Tensor beta = projected.b.to(at::kFloat).sigmoid();
    projected.b.copy_(beta.neg().add_(1).mul_(beta).mul_(own.saved[kBeta]));
    const at::Tensor& grad_log_decay = own.saved[kLogDecay];
    const at::Tensor grad_a = Biased(pass, projected.a)
                                  .sigmoid_()
                                  .mul_(DecayRates(pass))
                                  .mul_(grad_log_decay);
    if (!a_log_->frozen) {
      pass.AddGradient(
          a_log_->gradient,
          LogDecayOf(pass, projected.a).mul_(grad_log_decay).sum(0));
      pass.AddGradient(dt_bias_->gradient, grad_a.sum(0));
    }
    projected.a.copy_(grad_a);
  }

  void Convolve(const Pass& pass, const at::Tensor& positions,
                const at::Tensor& input, const at::Tensor& output,
                const std::vector<ConvolutionCall::Stage>& stages,
                const at::Tensor& partial_sums = {}) const {
    const at::Tensor weight = conv_weight_->In(pass.adapted)
                                  .value.select(1, 0)
                                  .t()
                                  .to(at::kFloat)
                                  .contiguous();
    for (const ConvolutionCall::Stage stage : stages) {
      pass.device.Run(
          ConvolutionCall{.tokens = input.size(0),
                          .width = spec_.conv_width(),
                          .taps = spec_.conv_kernel_dim,
                          .kind = spec_.activation,
                          .stage = stage,
                          .positions = positions.const_data_ptr<int64_t>(),
                          .input = ValuesOf(input),
                          .input_stride = input.stride(0),
                          .weight = FloatsOf(weight),
                          .output = ValuesOf(output),
                          .partial_sums = FloatsOf(partial_sums)});
    }
  }

  // Runs the convolution and the delta rule on one segment. Its slot holds the
  // delta rule's state, and then the convolution's latest inputs.
  void MixWithCache(const Pass& pass, const SublayerTensors& own,
                    int64_t segment) const {
    const int64_t state = spec_.key_head_dim * spec_.value_width();
    const int64_t kept = spec_.conv_kernel_dim - 1;
    const CacheUse& use = pass.cached;
    at::Tensor& slots = use.cache->layers[layer_];
    if (!slots.defined()) {
      slots = at::empty(
          {std::ssize(use.cache->lengths), state + kept * spec_.conv_width()},
          pass.device.place());
    }
    const at::Tensor cached = slots[use.slots[segment]];
    if (segment < use.fresh) cached.zero_();
    const int64_t begin = pass.cu_seqlens[segment];
    const int64_t tokens = pass.cu_seqlens[segment + 1] - begin;
    const at::Tensor history =
        cached.slice(0, state).view({kept, spec_.conv_width()});
    const at::Tensor input = at::cat(
        {history, Split(own).qkv.narrow(0, begin, tokens).to(at::kFloat)});
    const at::Tensor output = at::empty_like(input);
    Convolve(pass, at::arange(input.size(0), pass.positions.options()), input,
             output, {ConvolutionCall::Stage::kForward});
    own.saved[kConvolved].narrow(0, begin, tokens).copy_(output.slice(0, kept));
    history.copy_(input.slice(0, tokens));
    DeltaRuleCall call = Describe(pass, own);
    call.cu_seqlens += segment;
    call.segments = 1;
    call.running_state = FloatsOf(cached);
    pass.device.Run(call);
  }

  void ApplyGate(const Pass& pass, const SublayerTensors& own,
                 bool backward) const {
    pass.device.Run(
        kernels::ActivateCall{.tokens = pass.tokens(),
                              .width = spec_.value_width(),
                              .kind = Activation::kSilu,
                              .gated = true,
                              .backward = backward,
                              .input = ValuesOf(own.saved[kGateAndOutput]),
                              .output = ValuesOf(own.scratch[kGatedOutput])});
  }

  const GatedDeltaNetSpec& spec_;
  const int layer_;
  Linear in_, out_;
  Parameter* conv_weight_ = nullptr;
  Parameter* dt_bias_ = nullptr;
  Parameter* a_log_ = nullptr;
  Norm norm_;
};

}  // namespace

SublayerBuffers BuffersOf(const GatedDeltaNetSpec& spec,
                          const Architecture& model,
                          const WorkspaceShape& shape) {
  const int64_t tokens = shape.tokens, heads = spec.num_value_heads;
  const int64_t chunks = shape.training() ? tokens / DeltaRuleCall::kChunk : 0;
  const bool shares = shape.training() && heads > spec.num_key_heads;
  const bool trains = shape.training() &&
                      (!model.frozen || !model.lora.modules_to_save.empty());
  const int64_t workers = WorkersFor(spec, tokens, shape.traits);
  return {.saved = {{tokens, ProjectedStride(spec), shape.type},
                    {tokens, spec.conv_width(), shape.type},
                    {tokens, heads},
                    {tokens, heads},
                    {spec.key_head_dim * spec.value_width(), chunks},
                    {tokens, 2 * spec.value_width(), shape.type},
                    {tokens, spec.value_width(), shape.type}},
          .scratch = {{tokens, spec.value_width(), shape.type},
                      {DeltaRuleCall::ScratchOf(spec.key_head_dim,
                                                spec.value_head_dim),
                       workers},
                      {tokens, shares ? 2 * heads * spec.key_head_dim : 0,
                       shape.type},
                      {kernels::DivideUp(tokens, ConvolutionCall::kTaskTokens),
                       trains ? spec.conv_kernel_dim * spec.conv_width() : 0}},
          .normed_head_dim = spec.value_head_dim};
}

std::unique_ptr<Sublayer> CreateSublayer(const GatedDeltaNetSpec& spec,
                                         const Architecture& model, int layer,
                                         Parameters& parameters) {
  return std::make_unique<GatedDeltaNet>(spec, model, layer, parameters);
}

}  // namespace traind
