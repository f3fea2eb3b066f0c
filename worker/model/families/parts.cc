#include "worker/model/families/parts.h"

#include "worker/model/families/rotary.h"

namespace traind {

Architecture DescribeLikeLlama(ConfigReader& config,
                               const LlamaDefaults& defaults) {
  Architecture model;
  model.vocab_size = config.Size("vocab_size", defaults.vocab_size);
  model.hidden_size = config.Size("hidden_size", defaults.hidden_size);
  const int64_t layers =
      config.Layers("num_hidden_layers", defaults.num_hidden_layers);
  AttentionSpec attention{
      .rope = 0,
      .qkv_proj = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
      .o_proj = "self_attn.o_proj"};
  MlpSpec mlp{.gate_proj = "mlp.gate_proj",
              .up_proj = "mlp.up_proj",
              .down_proj = "mlp.down_proj"};
  attention.num_attention_heads =
      config.Size("num_attention_heads", defaults.num_attention_heads);
  const bool ungrouped =
      defaults.num_key_value_heads == 0 || config.IsNull("num_key_value_heads");
  attention.num_key_value_heads = config.Size(
      "num_key_value_heads",
      ungrouped ? attention.num_attention_heads : defaults.num_key_value_heads);
  config.Require(
      attention.num_attention_heads % attention.num_key_value_heads == 0,
      "num_key_value_heads",
      absl::StrCat("must divide num_attention_heads, and is ",
                   attention.num_key_value_heads));
  const bool derived = defaults.head_dim == 0;
  config.Require(!derived || config.Has("head_dim") ||
                     model.hidden_size % attention.num_attention_heads == 0,
                 "num_attention_heads", "must divide hidden_size");
  attention.head_dim =
      config.Size("head_dim",
                  derived ? model.hidden_size / attention.num_attention_heads
                          : defaults.head_dim,
                  /*least=*/1, /*most=*/1 << 16);
  config.Require(attention.head_dim % 2 == 0, "head_dim", "must be even");
  mlp.intermediate_size =
      config.Size("intermediate_size", defaults.intermediate_size);
  model.max_position_embeddings =
      config.Size("max_position_embeddings", defaults.max_position_embeddings);
  model.norm = NormKind::kRmsNorm;
  model.norm_eps = config.Number("rms_norm_eps", defaults.rms_norm_eps);
  mlp.activation =
      config.ActivationFunction(defaults.activation_key, defaults.activation);
  model.tied_head =
      config.Flag("tie_word_embeddings", defaults.tie_word_embeddings);
  if (defaults.pad_token_id && !config.IsNull("pad_token_id")) {
    // Transformers fails on a padding token beyond the vocabulary.
    config.Default("pad_token_id", *defaults.pad_token_id < model.vocab_size
                                       ? absl::StrCat(*defaults.pad_token_id)
                                       : "null");
  }
  model.padding_token = config.TokenId("pad_token_id");
  attention.dropout = config.Rate("attention_dropout", 0);
  model.init_std = model.residual_init_std =
      config.Number("initializer_range", 0.02);
  model.names = {.body = "model.",
                 .token_embedding = "embed_tokens",
                 .final_norm = "norm",
                 .layers = "layers."};
  model.layers.assign(
      layers, {"input_layernorm", attention, "post_attention_layernorm", mlp});
  if (defaults.rope_theta)
    AddRope(config,
            {.theta = config.Number("rope_theta", *defaults.rope_theta)},
            model);
  return model;
}

void ReadAttentionBias(ConfigReader& config, Architecture& model) {
  const bool bias = config.Flag("attention_bias", false);
  for (LayerSpec& layer : model.layers)
    AttentionOf(layer).qkv_bias = AttentionOf(layer).out_bias = bias;
}

void ReadMlpBias(ConfigReader& config, Architecture& model) {
  const bool bias = config.Flag("mlp_bias", false);
  for (LayerSpec& layer : model.layers)
    std::get<MlpSpec>(layer.feed_forward).bias = bias;
}

void AddQkNorms(Architecture& model) {
  for (LayerSpec& layer : model.layers) {
    AttentionOf(layer).q_norm = "self_attn.q_norm";
    AttentionOf(layer).k_norm = "self_attn.k_norm";
  }
}

int64_t ReadWindow(ConfigReader& config, int64_t fallback) {
  return config.Size("sliding_window",
                     config.IsNull("sliding_window") ? 0 : fallback,
                     /*least=*/config.Flag("use_sliding_window", true) ? 1 : 0);
}

std::vector<bool> ReadLayerTypes(ConfigReader& config,
                                 const Architecture& model,
                                 const std::string& other,
                                 absl::FunctionRef<bool(int64_t)> is_other) {
  const std::vector<std::string> types = config.Texts("layer_types");
  config.Require(types.empty() || types.size() == model.layers.size(),
                 "layer_types", "needs one for each layer");
  for (const std::string& type : types) {
    config.Require(type == "full_attention" || type == other, "layer_types",
                   absl::StrCat("'", type, "' is not supported"));
  }
  std::vector<bool> others(model.layers.size());
  for (size_t i = 0; i < others.size(); ++i)
    others[i] = i < types.size() ? types[i] == other : is_other(i + 1);
  return others;
}

std::vector<bool> ReadWindows(ConfigReader& config, int64_t window,
                              absl::FunctionRef<bool(int64_t)> slides,
                              Architecture& model) {
  std::vector<bool> sliding =
      ReadLayerTypes(config, model, "sliding_attention", slides);
  for (size_t i = 0; i < sliding.size(); ++i)
    AttentionOf(model.layers[i]).sliding_window = sliding[i] ? window : 0;
  return sliding;
}

MoeSpec ReadExperts(ConfigReader& config, const MoeDefaults& defaults,
                    const std::string& size_key, Architecture& model) {
  constexpr int64_t kMostExperts = 1 << 12;
  const MoeSpec experts{
      .num_experts = config.Size(
          "num_local_experts",
          config.Size("num_experts", defaults.num_experts, 1, kMostExperts), 1,
          kMostExperts),
      .num_experts_per_tok =
          config.Size("num_experts_per_tok", defaults.num_experts_per_tok),
      .intermediate_size = config.Size(size_key, defaults.intermediate_size),
      .activation = config.ActivationFunction("hidden_act", "silu")};
  config.Require(experts.num_experts_per_tok <= experts.num_experts,
                 "num_experts_per_tok", "exceeds the number of experts");
  model.router_aux_loss_coef = config.Number("router_aux_loss_coef", 0.001);
  // The balancing loss applies whatever this says, as in TRL.
  config.Flag("output_router_logits", false);
  return experts;
}

Architecture DescribeTextModel(ConfigReader& config,
                               Architecture (*describe)(ConfigReader&),
                               std::optional<bool> tied) {
  Architecture model;
  config.Within("text_config", [&](ConfigReader& text) {
    text.RequireFlag("is_causal", true);
    model = describe(text);
  });
  model.multimodal = true;
  model.names.body = "model.language_model.";
  model.tied_head =
      config.Flag("tie_word_embeddings", tied.value_or(model.tied_head));
  return model;
}

void StoreAsLlava(ModuleNames& names) {
  names.renamings = {
      {"language_model.model.", names.body, /*exported=*/true},
      {"language_model.lm_head.", "lm_head.", /*exported=*/true}};
  names.other_parts = {"vision_tower.", "multi_modal_projector.",
                       "model.vision_tower.", "model.multi_modal_projector."};
}

}  // namespace traind
