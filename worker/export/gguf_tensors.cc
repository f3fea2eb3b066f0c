// Gives each parameter the name and the order of values that llama.cpp expects.

#include <variant>

#include "worker/export/gguf_layout.h"

namespace traind::gguf {
namespace {

// Transformers rotates value i of a head with value i + head_dim / 2.
Order NeighboursFromHalves(int64_t head_dim) {
  return [=](int64_t row) {
    const int64_t within = row % head_dim;
    return row - within + within / 2 + within % 2 * (head_dim / 2);
  };
}

// Reads `outer` groups of `inner` runs as `inner` groups of `outer` runs, from
// position `start` on. A run has `run` positions.
Order SwapGroups(int64_t outer, int64_t inner, int64_t run, int64_t start = 0) {
  return [=](int64_t position) {
    if (position < start) return position;
    const int64_t index = (position - start) / run;
    return start + (index % outer * inner + index / outer) * run +
           (position - start) % run;
  };
}

// Adds the tensors of one layer, or of what lies outside the layers.
class Adder {
 public:
  Adder(const Architecture& model, std::string ours, std::string theirs,
        Layout& layout)
      : model_(model),
        ours_(std::move(ours)),
        theirs_(std::move(theirs)),
        layout_(layout) {}

  // The result is valid until the next tensor is added.
  Tensor& Add(const std::string& name, const std::string& parameter,
              std::vector<int64_t> shape,
              Tensor::Kind kind = Tensor::Kind::kExact) {
    return layout_.tensors.emplace_back(Tensor{.name = theirs_ + name,
                                               .shape = std::move(shape),
                                               .kind = kind,
                                               .parameter = ours_ + parameter});
  }

  void Norm(const std::string& name, const std::string& module, int64_t size) {
    if (module.empty()) return;
    Add(name + ".weight", module + ".weight", {size}).offset =
        model_.norm_weight_offset;
    if (model_.norm == NormKind::kLayerNorm)
      Add(name + ".bias", module + ".bias", {size});
  }

  Tensor& Linear(const std::string& name, const Projection& projection,
                 const Order& rows = nullptr) {
    if (projection.bias) {
      Add(name + ".bias", projection.name + ".bias", {projection.out_features})
          .rows = rows;
    }
    Tensor& weight = Add(name + ".weight", projection.WeightName(),
                         {projection.out_features, projection.in_features},
                         Tensor::Kind::kMatrix);
    weight.transposed = model_.weights_in_by_out;
    weight.rows = rows;
    return weight;
  }

  void operator()(const AttentionSpec& spec) {
    const std::vector<Projection> all = spec.Projections(model_.hidden_size);
    if (spec.qkv_proj.size() == 1) {
      Linear("attn_qkv", all[0],
             spec.interleaved_heads
                 ? SwapGroups(spec.num_attention_heads, 3, spec.head_dim)
                 : nullptr);
    } else {
      const Order rows = layout_.family.Has(kPairsNeighbours)
                             ? NeighboursFromHalves(spec.head_dim)
                             : nullptr;
      Linear("attn_q", all[0], rows);
      Linear("attn_k", all[1], rows);
      Linear("attn_v", all[2]);
    }
    Norm("attn_q_norm", spec.q_norm,
         spec.norms_span_heads ? spec.query_width() : spec.head_dim);
    Norm("attn_k_norm", spec.k_norm,
         spec.norms_span_heads ? spec.key_width() : spec.head_dim);
    Linear("attn_output", all.back());
  }

  // In Transformers, the value heads that share a key head are neighbours. In
  // llama.cpp, the key heads take turns.
  void operator()(const GatedDeltaNetSpec& spec) {
    const auto order = [&](int64_t run, int64_t start = 0) {
      return SwapGroups(spec.num_key_heads,
                        spec.num_value_heads / spec.num_key_heads, run, start);
    };
    const Order heads = order(1), values = order(spec.value_head_dim);
    const Order channels = order(spec.value_head_dim, 2 * spec.key_width());
    const std::vector<Projection> all = spec.Projections(model_.hidden_size);
    Linear("attn_qkv", all[0], channels);
    Linear("attn_gate", all[1], values);
    Linear("ssm_beta", all[2], heads);
    Linear("ssm_alpha", all[3], heads);
    Linear("ssm_out", all[4]).columns = values;
    Add("ssm_conv1d.weight", spec.prefix + "conv1d.weight",
        {spec.conv_width(), spec.conv_kernel_dim})
        .rows = channels;
    Add("ssm_dt.bias", spec.prefix + "dt_bias", {spec.num_value_heads}).rows =
        heads;
    Tensor& decay = Add("ssm_a", spec.prefix + "A_log", {spec.num_value_heads});
    decay.rows = heads;
    decay.negative_exp = true;
    Add("ssm_norm.weight", spec.prefix + "norm.weight", {spec.value_head_dim});
  }

  void operator()(const MlpSpec& spec) {
    const std::vector<Projection> all = spec.Projections(model_.hidden_size);
    if (!spec.gate_proj.empty()) Linear("ffn_gate", all[0]);
    Linear("ffn_up", all[all.size() - 2]);
    Linear("ffn_down", all.back());
  }

  void operator()(const MoeSpec& spec) {
    const int64_t hidden = model_.hidden_size, width = spec.intermediate_size;
    const std::string experts = absl::StrCat(MoeSpec::kExperts, ".");
    const std::vector<Projection> all = spec.Projections(hidden);
    // Rounding the router would change which experts a token gets.
    Linear("ffn_gate_inp", all[0]).kind = Tensor::Kind::kExact;
    for (const int64_t half : {0, 1}) {
      Add(half == 0 ? "ffn_gate_exps.weight" : "ffn_up_exps.weight",
          experts + MoeSpec::kGateUpProj, {spec.num_experts, width, hidden},
          Tensor::Kind::kMatrix)
          .rows = [=](int64_t row) {
        return row + (row / width + half) * width;
      };
    }
    Add("ffn_down_exps.weight", experts + MoeSpec::kDownProj,
        {spec.num_experts, hidden, width}, Tensor::Kind::kMatrix);
    if (spec.shared_expert_size == 0) return;
    Add("ffn_gate_inp_shexp.weight", all[1].WeightName(), {hidden});
    Linear("ffn_gate_shexp", all[all.size() - 3]);
    Linear("ffn_up_shexp", all[all.size() - 2]);
    Linear("ffn_down_shexp", all.back());
  }

 private:
  const Architecture& model_;
  const std::string ours_, theirs_;
  Layout& layout_;
};

}  // namespace

void AddTensors(const Architecture& model, Layout& layout) {
  const ModuleNames& names = model.names;
  const int64_t hidden = model.hidden_size;
  const std::string embedding = names.Embedding() + ".weight";
  const bool has_head = !model.tied_head || layout.family.Has(kNeedsHead);
  Adder outer(model, "", "", layout);
  outer.Add("token_embd.weight", embedding, {model.vocab_size, hidden},
            has_head ? Tensor::Kind::kMatrix : Tensor::Kind::kHead);
  if (has_head) {
    outer.Add("output.weight",
              model.tied_head ? embedding : names.head + ".weight",
              {model.vocab_size, hidden}, Tensor::Kind::kHead);
  }
  if (!names.position_embedding.empty()) {
    outer.Add("position_embd.weight",
              names.body + names.position_embedding + ".weight",
              {layout.context_length, hidden});
  }
  outer.Norm("output_norm", names.body + names.final_norm, hidden);
  const bool is_qwen35 = layout.family.architecture.starts_with("qwen35");
  for (int64_t i = 0; i < model.num_hidden_layers(); ++i) {
    const LayerSpec& layer = model.layers[i];
    Adder adder(model, names.LayerPrefix(i), absl::StrCat("blk.", i, "."),
                layout);
    adder.Norm("attn_norm", layer.token_mixer_norm, hidden);
    std::visit(adder, layer.token_mixer);
    adder.Norm("post_attention_norm", layer.token_mixer_post_norm, hidden);
    adder.Norm(is_qwen35 ? "post_attention_norm" : "ffn_norm",
               layer.feed_forward_norm, hidden);
    std::visit(adder, layer.feed_forward);
    adder.Norm("post_ffw_norm", layer.feed_forward_post_norm, hidden);
  }
}

}  // namespace traind::gguf
