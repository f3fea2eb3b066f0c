#include <ATen/ops/empty.h>

#include <algorithm>
#include <cmath>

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
};

enum Scratch {
  kGradAttentionOutput,
  kGradQueryKeyValue,
  kKernelScratch,
};

// Appends the pass's keys and values to `cached`, and attends to all of them.
// `cached` is [2, key heads, room for tokens, head_dim].
void AttendWithCache(const Pass& pass, const Attention& attention,
                     at::Tensor& cached) {
  const auto& [query, key, value] = attention.input;
  const int64_t past = pass.cache->tokens;
  const int64_t end = past + pass.tokens();
  if (!cached.defined() || cached.size(2) < end) {
    const at::Tensor larger =
        at::empty({2, key.size(1), 2 * end, key.size(2)}, key.options());
    if (cached.defined()) larger.narrow(2, 0, cached.size(2)).copy_(cached);
    cached = larger;
  }
  cached[0].slice(1, past, end).copy_(key.transpose(0, 1));
  cached[1].slice(1, past, end).copy_(value.transpose(0, 1));
  if (past == 0) return pass.device.Attend(attention);

  TORCH_CHECK(pass.tokens() == 1);
  const int64_t begin =
      attention.window > 0 ? std::max<int64_t>(0, end - attention.window) : 0;
  const at::Tensor seen = cached.slice(2, begin, end);
  // The queries that share a key head are the rows of one product.
  const at::Tensor grouped = query[0].unflatten(0, {key.size(1), -1});
  const at::Tensor weights = grouped.bmm(seen[0].mT())
                                 .to(at::kFloat)
                                 .div_(std::sqrt(key.size(2)))
                                 .softmax(-1);
  attention.output[0].copy_(
      weights.to(cached.scalar_type()).bmm(seen[1]).flatten(0, 1));
}

class SelfAttention : public Sublayer {
 public:
  SelfAttention(const AttentionSpec& spec, const Architecture& model, int layer,
                Parameters& parameters)
      : spec_(spec), layer_(layer) {
    using Role = Projection::Role;
    qkv_ = DeclareLinear(model, layer, Role::kQueryKeyValue, parameters);
    if (spec.has_qk_norm()) {
      // One kernel norms and rotates a head, and knows only this case.
      TORCH_CHECK(model.norm == NormKind::kRmsNorm &&
                  2 * std::ssize(model.inv_freq) == spec.head_dim);
      for (const std::string& name : {spec.q_norm, spec.k_norm}) {
        head_norms_.push_back(DeclareNorm(model,
                                          model.names.LayerPrefix(layer) + name,
                                          spec.head_dim, parameters));
      }
    }
    out_ = DeclareLinear(model, layer, Role::kAttentionOut, parameters);
  }

  void CheckDevice(const DeviceTraits& traits) const override {
    TORCH_CHECK(
        !spec_.has_qk_norm() || spec_.head_dim <= traits.widest_normed_head,
        "head_dim: on a GPU, normed heads can be at most ",
        traits.widest_normed_head, " wide");
  }

  void Forward(const Pass& pass, SublayerTensors& own) const override {
    qkv_.Forward(pass, pass.work.normed, own.saved[kQueryKeyValue]);
    const Attention attention = Describe(pass, own);
    NormAndRotate(pass, own, attention.input, /*backward=*/false);
    if (pass.cache != nullptr) {
      AttendWithCache(pass, attention, pass.cache->layers[layer_]);
    } else {
      pass.device.Attend(attention);
    }
    out_.Forward(pass, own.saved[kAttentionOutput], pass.work.branch);
  }

  void Backward(const Pass& pass, SublayerTensors& own,
                bool needs_grad_input) const override {
    // grad_W_out += grad_output^T attention_output, and
    // grad_attention_output = grad_output W_out.
    const at::Tensor& grad_output = pass.work.branch;
    const at::Tensor& grad_attention_output = own.scratch[kGradAttentionOutput];
    out_.BeginBackward(pass, grad_output);
    out_.AddGradients(pass, own.saved[kAttentionOutput], grad_output);
    out_.InputGradient(pass, grad_output, grad_attention_output);

    // The attention gives the gradients of the rotated queries and keys, and of
    // the values. Rotating back and passing the norms overwrites the first two.
    const Attention attention = Describe(pass, own);
    const QueryKeyValue grad_qkv = Split(own.scratch[kGradQueryKeyValue]);
    pass.device.AttendBackward(
        attention,
        {.grad_output = grad_attention_output.view_as(attention.output),
         .grad_input = grad_qkv,
         .scratch = own.scratch[kKernelScratch]});
    NormAndRotate(pass, own, grad_qkv, /*backward=*/true);
    qkv_.Backward(pass, pass.work.normed, own.scratch[kGradQueryKeyValue],
                  needs_grad_input);
  }

  std::vector<Linear*> linears() override { return {&qkv_, &out_}; }

 private:
  QueryKeyValue Split(const at::Tensor& projected) const {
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
      const at::Tensor& sums = pass.work.head_norm_sums;
      pass.device.Run(kernels::HeadNormCall{
          .tokens = pass.tokens(),
          .head_dim = spec_.head_dim,
          .eps = static_cast<float>(head_norms_[i].eps),
          .backward = backward,
          .heads = heads,
          .saved = ValuesOf(own.saved[kUnnormedQuery + i]),
          .weight = ValuesOf(weight.value),
          .rope_cos_sin = FloatsOf(pass.rope_cos_sin),
          .partial_sums = FloatsOf(sums)});
      if (backward && !weight.frozen)
        pass.AddGradient(weight.gradient, sums.sum(0));
    }
  }

  const AttentionSpec& spec_;
  const int layer_;
  Linear qkv_, out_;
  // Holds the norms of the queries and the keys, if the model has them.
  std::vector<Norm> head_norms_;
};

}  // namespace

SublayerBuffers BuffersOf(const AttentionSpec& spec,
                          const WorkspaceShape& shape) {
  const int64_t tokens = shape.tokens;
  const int64_t projected = spec.query_width() + 2 * spec.key_width();
  const int64_t normed = spec.has_qk_norm() ? 1 : 0;
  const AttentionShape attention{.tokens = tokens,
                                 .segments = shape.segments,
                                 .longest_segment = shape.longest_segment,
                                 .num_heads = spec.num_attention_heads,
                                 .head_dim = spec.head_dim,
                                 .type = shape.type};
  SublayerBuffers buffers{
      .saved = {{tokens, projected, shape.type},
                {tokens, normed * spec.query_width(), shape.type},
                {tokens, normed * spec.key_width(), shape.type},
                {tokens, spec.query_width(), shape.type},
                {spec.num_attention_heads, tokens}},
      .scratch = {{tokens, spec.query_width(), shape.type},
                  {tokens, projected, shape.type},
                  {tokens, shape.traits.attention_scratch_width(attention)}},
      .normed_head_dim = normed * spec.head_dim,
      .temporary_bytes = shape.traits.attention_temporary_bytes(attention)};
  // Only the backward pass uses the scratch buffers.
  if (!shape.training()) std::ranges::fill(buffers.scratch, BufferShape());
  return buffers;
}

std::unique_ptr<Sublayer> CreateSublayer(const AttentionSpec& spec,
                                         const Architecture& model, int layer,
                                         Parameters& parameters) {
  return std::make_unique<SelfAttention>(spec, model, layer, parameters);
}

}  // namespace traind
