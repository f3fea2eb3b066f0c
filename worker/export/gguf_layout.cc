#include "worker/export/gguf_layout.h"

#include <algorithm>
#include <cmath>
#include <variant>

#include "absl/functional/function_ref.h"
#include "worker/hub/json_file.h"

namespace traind::gguf {
namespace {

template <typename Spec>
const Spec* FirstOf(const Architecture& model) {
  for (const LayerSpec& layer : model.layers) {
    for (const SublayerSpec* part : {&layer.token_mixer, &layer.feed_forward}) {
      if (const auto* spec = std::get_if<Spec>(part)) return spec;
    }
  }
  return nullptr;
}

// Returns n if exactly each nth layer is marked, and otherwise nothing.
std::optional<int64_t> PeriodOf(
    const Architecture& model,
    absl::FunctionRef<bool(const LayerSpec&)> marked) {
  const int64_t period =
      std::ranges::find_if(model.layers, marked) - model.layers.begin() + 1;
  for (int64_t i = 0; i < model.num_hidden_layers(); ++i) {
    if (marked(model.layers[i]) != ((i + 1) % period == 0)) return std::nullopt;
  }
  return period;
}

int64_t WindowOf(const LayerSpec& layer) {
  const auto* attention = std::get_if<AttentionSpec>(&layer.token_mixer);
  return attention != nullptr ? attention->sliding_window : 0;
}

absl::Status AddWindows(const Architecture& model, Layout& layout) {
  const int64_t window = WindowOf(std::ranges::max(model.layers, {}, WindowOf));
  if (!layout.family.Has(kWindows)) {
    if (window == 0 || window >= layout.context_length) return absl::OkStatus();
    return Refusal("sliding_window", "llama.cpp ignores the window of ",
                   layout.family.model_type, ", so it would be wrong beyond ",
                   window, " tokens; give --context-length ", window);
  }
  // With two ropes, the second marks a sliding layer, even without a window.
  const auto is_full = [&](const LayerSpec& layer) {
    return model.ropes.size() > 1
               ? std::get<AttentionSpec>(layer.token_mixer).rope == 0
               : WindowOf(layer) == 0;
  };
  const std::optional<int64_t> period = PeriodOf(model, is_full);
  // llama.cpp aborts if either kind of layer is missing.
  if (!period || *period == 1 || *period > model.num_hidden_layers()) {
    return Refusal("layer_types",
                   "llama.cpp needs sliding attention, with full attention at "
                   "even steps");
  }
  layout.metadata.Integer(layout.Key("attention.sliding_window"),
                          window > 0 ? window : layout.context_length);
  layout.metadata.Integer(layout.Key("attention.sliding_window_pattern"),
                          *period);
  return absl::OkStatus();
}

// llama.cpp reads no scale for Gemma, and knows the 27B models by their depth.
absl::Status CheckGemmaScale(const Architecture& model,
                             const AttentionSpec& attention,
                             int64_t layers_of_27b) {
  const int64_t scalar = model.num_hidden_layers() == layers_of_27b
                             ? model.hidden_size / attention.num_attention_heads
                             : attention.head_dim;
  if (std::abs(attention.scale.value_or(0) * std::sqrt(scalar) - 1) < 1e-6)
    return absl::OkStatus();
  return Refusal("query_pre_attn_scalar", "llama.cpp takes it to be ", scalar);
}

absl::Status AddScales(const Architecture& model,
                       const AttentionSpec& attention, Layout& layout) {
  const std::string_view architecture = layout.family.architecture;
  const auto add = [&](const char* key, double value) {
    if (value != 0) layout.metadata.Number(layout.Key(key), value);
  };
  add("attn_logit_softcapping", attention.softcap);
  add("final_logit_softcapping", model.logit_softcap);
  if (architecture == "granite") {
    if (model.embedding_scale == 0 || model.residual_scale == 0) {
      return Refusal("embedding_multiplier and residual_multiplier",
                     "llama.cpp takes 0 for 1");
    }
    add("attention.scale", attention.scale.value_or(0));
    add("embedding_scale", model.embedding_scale);
    add("residual_scale", model.residual_scale);
    add("logit_scale", 1 / model.logit_scale);
  }
  if (architecture == "gemma3") return CheckGemmaScale(model, attention, 62);
  if (architecture != "gemma2") return absl::OkStatus();
  if (attention.softcap == 0 || model.logit_softcap == 0) {
    return Refusal(attention.softcap == 0 ? "attn_logit_softcapping"
                                          : "final_logit_softcapping",
                   "llama.cpp always applies it to gemma2");
  }
  if (!model.tied_head)
    return Refusal("tie_word_embeddings",
                   "llama.cpp always ties gemma2's head");
  return CheckGemmaScale(model, attention, 46);
}

absl::Status AddAttention(const Architecture& model, Layout& layout) {
  const Family& family = layout.family;
  const auto* attention = FirstOf<AttentionSpec>(model);
  if (attention == nullptr)
    return Refusal("layer_types", "llama.cpp needs a layer of full attention");
  if ((attention->qkv_bias && !family.Has(kQkvBias)) ||
      (attention->out_bias && !family.Has(kOutBias)) ||
      (!attention->qkv_bias && family.Has(kNeedsBias))) {
    return Refusal("attention_bias", "llama.cpp runs ", family.model_type,
                   " only with ", attention->qkv_bias ? "false" : "true");
  }
  if (family.Has(kSquareAttention) &&
      attention->query_width() != model.hidden_size) {
    return Refusal("head_dim", "llama.cpp runs ", family.model_type,
                   " only with hidden_size / num_attention_heads");
  }
  Metadata& keys = layout.metadata;
  keys.Integer(layout.Key("attention.head_count"),
               attention->num_attention_heads);
  keys.Integer(layout.Key("attention.head_count_kv"),
               attention->num_key_value_heads);
  keys.Integer(layout.Key("attention.key_length"), attention->head_dim);
  keys.Integer(layout.Key("attention.value_length"), attention->head_dim);
  RETURN_IF_ERROR(AddWindows(model, layout));
  return AddScales(model, *attention, layout);
}

absl::Status AddLinearAttention(const Architecture& model, Layout& layout) {
  const auto* net = FirstOf<GatedDeltaNetSpec>(model);
  if (net == nullptr && !layout.family.Has(kRopeSections))
    return absl::OkStatus();
  const std::optional<int64_t> period =
      PeriodOf(model, [](const LayerSpec& layer) {
        return std::holds_alternative<AttentionSpec>(layer.token_mixer);
      });
  if (net == nullptr || !period) {
    return Refusal("layer_types",
                   "llama.cpp needs linear attention, with full attention at "
                   "even steps");
  }
  if (net->key_head_dim != net->value_head_dim) {
    return Refusal("linear_value_head_dim",
                   "llama.cpp needs it to equal linear_key_head_dim");
  }
  Metadata& keys = layout.metadata;
  keys.Integer(layout.Key("full_attention_interval"), *period);
  keys.Integer(layout.Key("ssm.conv_kernel"), net->conv_kernel_dim);
  keys.Integer(layout.Key("ssm.state_size"), net->key_head_dim);
  keys.Integer(layout.Key("ssm.group_count"), net->num_key_heads);
  keys.Integer(layout.Key("ssm.time_step_rank"), net->num_value_heads);
  keys.Integer(layout.Key("ssm.inner_size"), net->value_width());
  return absl::OkStatus();
}

// llama.cpp's GELU is the tanh form, from a table in fp16. That table is no
// nearer to the tanh form than the exact form is.
absl::Status CheckActivation(Activation activation, const Family& family) {
  const bool is_gelu =
      activation == Activation::kGelu || activation == Activation::kGeluTanh;
  if (family.Has(kGelu) ? is_gelu : activation == Activation::kSilu)
    return absl::OkStatus();
  const char* key = family.architecture == "gpt2" ? "activation_function"
                    : family.architecture.starts_with("gemma")
                        ? "hidden_activation"
                        : "hidden_act";
  return Refusal(key, "llama.cpp runs ", family.model_type, " only with ",
                 family.Has(kGelu) ? "gelu" : "silu");
}

absl::Status AddFeedForward(const Architecture& model, Layout& layout) {
  const auto* mlp = FirstOf<MlpSpec>(model);
  const auto* moe = FirstOf<MoeSpec>(model);
  Metadata& keys = layout.metadata;
  if (moe == nullptr && !layout.family.architecture.ends_with("moe")) {
    if (mlp->bias && !layout.family.Has(kMlpBias)) {
      return Refusal("mlp_bias", "llama.cpp runs ", layout.family.model_type,
                     " only with false");
    }
    keys.Integer(layout.Key("feed_forward_length"), mlp->intermediate_size);
    return CheckActivation(mlp->activation, layout.family);
  }
  if (moe == nullptr || mlp != nullptr) {
    return Refusal("mlp_only_layers and decoder_sparse_step",
                   "llama.cpp needs experts in every layer");
  }
  if (!moe->norm_topk_prob)
    return Refusal("norm_topk_prob", "llama.cpp takes it to be true");
  keys.Integer(layout.Key("feed_forward_length"), moe->intermediate_size);
  keys.Integer(layout.Key("expert_feed_forward_length"),
               moe->intermediate_size);
  keys.Integer(layout.Key("expert_count"), moe->num_experts);
  keys.Integer(layout.Key("expert_used_count"), moe->num_experts_per_tok);
  if (moe->shared_expert_size > 0) {
    keys.Integer(layout.Key("expert_shared_feed_forward_length"),
                 moe->shared_expert_size);
  }
  return CheckActivation(moe->activation, layout.family);
}

}  // namespace

absl::StatusOr<Layout> LayOut(const Architecture& model, const Json& config,
                              std::optional<int64_t> context_length) {
  Layout layout{.context_length =
                    context_length.value_or(model.max_position_embeddings)};
  if (layout.context_length < 1 ||
      layout.context_length > model.max_position_embeddings) {
    return BadSpec("--context-length: must be from 1 to the model's ",
                   model.max_position_embeddings);
  }
  ASSIGN_OR_RETURN(layout.family, FindFamily(config.value("model_type", "")));
  Metadata& keys = layout.metadata;
  keys.Text("general.architecture", layout.family.architecture);
  keys.Integer(layout.Key("block_count"), model.num_hidden_layers());
  keys.Integer(layout.Key("context_length"), layout.context_length);
  keys.Integer(layout.Key("embedding_length"), model.hidden_size);
  keys.Integer(layout.Key("vocab_size"), model.vocab_size);
  keys.Number(layout.Key(model.norm == NormKind::kRmsNorm
                             ? "attention.layer_norm_rms_epsilon"
                             : "attention.layer_norm_epsilon"),
              model.norm_eps);
  if (layout.family.architecture == "gptneox") {
    keys.Flag(layout.Key("use_parallel_residual"),
              model.layers[0].parallel_residual);
  }
  RETURN_IF_ERROR(AddAttention(model, layout));
  RETURN_IF_ERROR(AddLinearAttention(model, layout));
  RETURN_IF_ERROR(AddFeedForward(model, layout));
  RETURN_IF_ERROR(
      AddRope(model, model.multimodal ? Member(config, "text_config") : config,
              layout));
  AddTensors(model, layout);
  return layout;
}

}  // namespace traind::gguf
