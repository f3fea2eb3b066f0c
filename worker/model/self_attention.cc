#include <ATen/core/List.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/sigmoid.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "worker/data/permutation.h"
#include "worker/model/sublayer.h"

namespace traind {
namespace {

enum Saved {
  // Holds the queries, keys and values side by side, after the rotation.
  kQueryKeyValue,
  // If the heads are normed, these hold the queries and keys before the norm.
  kUnnormedQuery,
  kUnnormedKey,
  kAttentionOutput,
  // Is [heads, tokens].
  kLogsumexp,
  // If the norms span the heads, these hold their statistics.
  kQueryMeanRstd,
  kKeyMeanRstd,
};

enum Scratch {
  kGradAttentionOutput,
  kGradQueryKeyValue,
  kKernelScratch,
  // Holds the gated output, or the queries or keys for a norm that spans heads.
  kSpare,
};

// Adds the pass's keys and values to `cached`, and attends to all of them.
// `cached` is [2, slots, key heads, capacity, head_dim].
void AttendWithCache(const Pass& pass, const Attention& attention,
                     at::Tensor& cached) {
  const auto& [query, key, value] = attention.input;
  const CacheUse& use = pass.cached;
  if (!cached.defined() || cached.size(3) < use.longest) {
    const at::Tensor larger = at::empty(
        {2, std::ssize(use.cache->lengths), key.size(1),
         std::min(2 * use.longest, use.cache->most_tokens), key.size(2)},
        key.options());
    if (cached.defined()) larger.narrow(3, 0, cached.size(3)).copy_(cached);
    cached = larger;
  }
  const c10::List<std::optional<at::Tensor>> places(
      {use.slots_of_tokens, pass.positions});
  cached[0].transpose(1, 2).index_put_(places, key);
  cached[1].transpose(1, 2).index_put_(places, value);
  // It takes the other segments for sequences of one token, which costs little.
  if (use.fresh > 0) pass.device.Attend(attention);

  const int64_t first = pass.cu_seqlens[use.fresh];
  const int64_t tokens = pass.tokens() - first;
  if (tokens == 0) return;
  const at::Tensor scratch =
      at::empty({tokens, query.size(1), cached.size(3)}, pass.device.place());
  pass.device.Run(kernels::CachedAttentionCall{
      .tokens = tokens,
      .head_dim = key.size(2),
      .key_heads = key.size(1),
      .capacity = cached.size(3),
      .window = attention.window,
      .slots = use.slots_of_tokens.const_data_ptr<int64_t>() + first,
      .positions = pass.positions.const_data_ptr<int64_t>() + first,
      .query = HeadsOf(query.slice(0, first)),
      .output = HeadsOf(attention.output.slice(0, first)),
      .keys = ValuesOf(cached[0]),
      .values = ValuesOf(cached[1]),
      .scratch = FloatsOf(scratch),
      .scale = static_cast<float>(attention.scale),
      .softcap = static_cast<float>(attention.softcap)});
}

class SelfAttention : public Sublayer {
 public:
  SelfAttention(const AttentionSpec& spec, const Architecture& model, int layer,
                Parameters& parameters)
      : spec_(spec), layer_(layer) {
    using Role = Projection::Role;
    qkv_ = DeclareLinear(model, layer, Role::kQueryKeyValue, parameters);
    if (spec.has_qk_norm()) {
      TORCH_CHECK(model.norm == NormKind::kRmsNorm);
      for (const auto& [name, width] :
           {std::pair(spec.q_norm, spec.query_width()),
            {spec.k_norm, spec.key_width()}}) {
        qk_norms_.push_back(DeclareNorm(
            model, model.names.LayerPrefix(layer) + name,
            spec.norms_span_heads ? width : spec.head_dim, parameters));
      }
    }
    out_ = DeclareLinear(model, layer, Role::kAttentionOut, parameters);
  }

  void CheckDevice(const DeviceTraits& traits) const override {
    TORCH_CHECK(!spec_.has_qk_norm() || spec_.norms_span_heads ||
                    spec_.head_dim <= traits.widest_normed_head,
                "head_dim: on a GPU, normed heads can be at most ",
                traits.widest_normed_head, " wide");
  }

  void Forward(Pass& pass, SublayerTensors& own) const override {
    qkv_.Forward(pass, pass.work.normed, own.saved[kQueryKeyValue]);
    const Attention attention = Describe(pass, own);
    NormAndRotate(pass, own, attention.input, /*backward=*/false);
    if (pass.cached.cache != nullptr) {
      AttendWithCache(pass, attention, pass.cached.cache->layers[layer_]);
    } else if (pass.prefixes) {
      own.logsumexp_with_prefixes =
          pass.prefixes->Attend(pass.device, attention);
    } else {
      pass.device.Attend(attention);
    }
    out_.Forward(pass, GatedOutput(own), pass.work.branch);
  }

  void Backward(const Pass& pass, SublayerTensors& own,
                bool needs_grad_input) const override {
    // grad_W_out += grad_output^T attention_output, and
    // grad_attention_output = grad_output W_out.
    const at::Tensor& grad_output = pass.work.branch;
    const at::Tensor& grad_attention_output = own.scratch[kGradAttentionOutput];
    out_.BeginBackward(pass, grad_output);
    out_.AddGradients(pass, GatedOutput(own), grad_output);
    out_.InputGradient(pass, grad_output, grad_attention_output);
    if (spec_.output_gate) GateBackward(own);

    // The attention gives the gradients of the rotated queries and keys, and of
    // the values. Rotating back and passing the norms overwrites the first two.
    const Attention attention = Describe(pass, own);
    const QueryKeyValue grad_qkv = Split(own.scratch[kGradQueryKeyValue]);
    const AttentionGradients gradients{
        .grad_output = grad_attention_output.view_as(attention.output),
        .grad_input = grad_qkv,
        .scratch = own.scratch[kKernelScratch]};
    if (pass.prefixes) {
      pass.prefixes->AttendBackward(pass.device, attention,
                                    own.logsumexp_with_prefixes, gradients);
    } else {
      pass.device.AttendBackward(attention, gradients);
    }
    NormAndRotate(pass, own, grad_qkv, /*backward=*/true);
    qkv_.Backward(pass, pass.work.normed, own.scratch[kGradQueryKeyValue],
                  needs_grad_input);
  }

  std::vector<Linear*> linears() override { return {&qkv_, &out_}; }

 private:
  // Returns the queries for 0 and the gates for 1, if there are gates.
  at::Tensor QueryOrGate(const at::Tensor& projected, int which) const {
    return projected.slice(1, 0, spec_.q_proj_width())
        .unflatten(1, {-1, 2, spec_.head_dim})
        .select(2, which);
  }

  at::Tensor AsHeads(const at::Tensor& rows) const {
    return rows.unflatten(1, {-1, spec_.head_dim});
  }

  // Returns the input of the output projection.
  at::Tensor GatedOutput(const SublayerTensors& own) const {
    if (!spec_.output_gate) return own.saved[kAttentionOutput];
    at::Tensor gated = AsHeads(own.scratch[kSpare]);
    at::sigmoid_out(gated, QueryOrGate(own.saved[kQueryKeyValue], 1));
    return own.scratch[kSpare].mul_(own.saved[kAttentionOutput]);
  }

  // Follows GatedOutput. With s = sigmoid(gate), and g as the gradient of the
  // gated output, the gate gets g * output * s * (1 - s), and the output g * s.
  void GateBackward(const SublayerTensors& own) const {
    const at::Tensor gradient = AsHeads(own.scratch[kGradAttentionOutput]);
    const at::Tensor grad_gate =
        QueryOrGate(own.scratch[kGradQueryKeyValue], 1);
    at::Tensor spare = AsHeads(own.scratch[kSpare]);
    grad_gate.copy_(spare).mul_(gradient);
    at::sigmoid_out(spare, QueryOrGate(own.saved[kQueryKeyValue], 1));
    gradient.mul_(spare);
    grad_gate.addcmul_(grad_gate, spare, -1);
  }

  QueryKeyValue Split(const at::Tensor& projected) const {
    if (spec_.output_gate) {
      const std::vector<at::Tensor> rest =
          AsHeads(projected.slice(1, spec_.q_proj_width())).chunk(2, 1);
      return {QueryOrGate(projected, 0), rest[0], rest[1]};
    }
    const std::vector<at::Tensor> parts =
        spec_.interleaved_heads
            ? projected.unflatten(1, {-1, 3, spec_.head_dim}).unbind(2)
            : projected.unflatten(1, {-1, spec_.head_dim})
                  .split_with_sizes(
                      {spec_.num_attention_heads, spec_.num_key_value_heads,
                       spec_.num_key_value_heads},
                      1);
    return {parts[0], parts[1], parts[2]};
  }

  Attention Describe(const Pass& pass, SublayerTensors& own) const {
    const uint32_t site = SiteOf(layer_, LayerSite::kAttentionWeights);
    return {.input = Split(own.saved[kQueryKeyValue]),
            .cu_seqlens = pass.cu_seqlens,
            .device_cu_seqlens = pass.device_cu_seqlens,
            .window = spec_.sliding_window,
            .scale = spec_.scale.value_or(1 / std::sqrt(spec_.head_dim)),
            .softcap = spec_.softcap,
            .dropout = pass.DropoutAt(site, spec_.dropout),
            .flash_seed = CombineKeys(pass.seed, site),
            .output =
                own.saved[kAttentionOutput].unflatten(1, {-1, spec_.head_dim}),
            .logsumexp = own.saved[kLogsumexp],
            .flash_state = own.generator_state};
  }

  // Works in place on the queries and the keys, or backward on their gradients.
  // The backward pass of a rotation is the rotation by the opposite angle.
  void NormAndRotate(const Pass& pass, const SublayerTensors& own,
                     const QueryKeyValue& parts, bool backward) const {
    const RopeTables tables =
        spec_.rope ? pass.ropes[*spec_.rope] : RopeTables();
    for (const int i : {0, 1}) {
      const at::Tensor& heads = i == 0 ? parts.query : parts.key;
      const at::Tensor& table = i == 0 ? tables.query : tables.key;
      const bool norms_heads = spec_.has_qk_norm() && !spec_.norms_span_heads;
      // One kernel does both, if it can.
      const bool fused =
          norms_heads && table.defined() && 2 * table.size(2) == spec_.head_dim;
      const auto rotate = [&] {
        if (fused || !table.defined()) return;
        pass.device.Run(kernels::RopeCall{pass.tokens(), table.size(2),
                                          HeadsOf(heads), FloatsOf(table),
                                          backward ? -1.0f : 1.0f});
      };
      if (backward) rotate();
      if (norms_heads) {
        qk_norms_[i].OnHeads(pass, heads, own.saved[kUnnormedQuery + i],
                             fused ? table : at::Tensor(), backward);
      } else if (spec_.has_qk_norm()) {
        NormAcrossHeads(pass, own, i, heads, backward);
      }
      if (!backward) rotate();
    }
  }

  // `i` is 0 for the queries and 1 for the keys. They are copied, because the
  // kernel takes only contiguous rows.
  void NormAcrossHeads(const Pass& pass, const SublayerTensors& own, int i,
                       const at::Tensor& heads, bool backward) const {
    const at::Tensor& input = own.saved[kUnnormedQuery + i];
    const at::Tensor& mean_rstd = own.saved[kQueryMeanRstd + i];
    const at::Tensor result =
        own.scratch[kSpare].as_strided(input.sizes(), input.strides());
    AsHeads(backward ? result : input).copy_(heads);
    backward ? qk_norms_[i].BackwardApart(pass, input, mean_rstd, result)
             : qk_norms_[i].ForwardApart(pass, input, mean_rstd, result);
    heads.copy_(AsHeads(result));
  }

  const AttentionSpec& spec_;
  const int layer_;
  Linear qkv_, out_;
  // Holds the norms of the queries and the keys, if the model has them.
  std::vector<Norm> qk_norms_;
};

}  // namespace

SublayerBuffers BuffersOf(const AttentionSpec& spec,
                          const Architecture& /*model*/,
                          const WorkspaceShape& shape) {
  const int64_t tokens = shape.tokens;
  const int64_t projected = spec.q_proj_width() + 2 * spec.key_width();
  const int64_t normed = spec.has_qk_norm() ? 1 : 0;
  const int64_t across = spec.norms_span_heads ? 1 : 0;
  const AttentionShape attention{.tokens = tokens,
                                 .segments = shape.segments,
                                 .longest_segment = shape.longest_segment,
                                 .num_heads = spec.num_attention_heads,
                                 .head_dim = spec.head_dim,
                                 .type = shape.type,
                                 .capped = spec.softcap > 0};
  SublayerBuffers buffers{
      .saved = {{tokens, projected, shape.type},
                {tokens, normed * spec.query_width(), shape.type},
                {tokens, normed * spec.key_width(), shape.type},
                {tokens, spec.query_width(), shape.type},
                {spec.num_attention_heads, tokens},
                {tokens, 2 * across},
                {tokens, 2 * across}},
      .scratch = {{tokens, spec.query_width(), shape.type},
                  {tokens, projected, shape.type},
                  {tokens, shape.traits.attention_scratch_width(attention)}},
      .normed_head_dim = normed * spec.head_dim,
      .widest_norm = across * spec.query_width(),
      .temporary_bytes = shape.traits.attention_temporary_bytes(attention)};
  // Only the backward pass uses those scratch buffers.
  if (!shape.training()) std::ranges::fill(buffers.scratch, BufferShape());
  const bool spare = spec.output_gate || spec.norms_span_heads;
  buffers.scratch.push_back(
      {tokens, spare ? spec.query_width() : 0, shape.type});
  return buffers;
}

std::unique_ptr<Sublayer> CreateSublayer(const AttentionSpec& spec,
                                         const Architecture& model, int layer,
                                         Parameters& parameters) {
  return std::make_unique<SelfAttention>(spec, model, layer, parameters);
}

}  // namespace traind
