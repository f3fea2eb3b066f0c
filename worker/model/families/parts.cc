#include "worker/model/families/parts.h"

namespace traind {

Architecture DescribeLikeLlama(ConfigReader& config,
                               const LlamaDefaults& defaults) {
  Architecture model;
  model.vocab_size = config.Size("vocab_size", defaults.vocab_size);
  model.hidden_size = config.Size("hidden_size", 4096);
  const int64_t layers = config.Layers("num_hidden_layers", 32);
  AttentionSpec attention{
      .qkv_proj = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
      .o_proj = "self_attn.o_proj"};
  MlpSpec mlp{.gate_proj = "mlp.gate_proj",
              .up_proj = "mlp.up_proj",
              .down_proj = "mlp.down_proj"};
  attention.num_attention_heads = config.Size("num_attention_heads", 32);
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
  attention.head_dim = config.Size(
      "head_dim", derived ? model.hidden_size / attention.num_attention_heads
                          : defaults.head_dim);
  config.Require(attention.head_dim % 2 == 0, "head_dim", "must be even");
  mlp.intermediate_size =
      config.Size("intermediate_size", defaults.intermediate_size);
  model.max_position_embeddings =
      config.Size("max_position_embeddings", defaults.max_position_embeddings);
  model.norm = NormKind::kRmsNorm;
  model.norm_eps = config.Number("rms_norm_eps", 1e-6);
  mlp.activation = config.ActivationFunction("hidden_act", "silu");
  ReadRotary(config, config.Number("rope_theta", 10000), std::nullopt,
             attention.head_dim, model);
  model.tied_head = config.Flag("tie_word_embeddings", false);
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
  return model;
}

int64_t ReadWindow(ConfigReader& config) {
  return config.Size("sliding_window",
                     config.IsNull("sliding_window") ? 0 : 4096,
                     /*least=*/config.Flag("use_sliding_window", true) ? 1 : 0);
}

}  // namespace traind
