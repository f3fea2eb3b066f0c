#include "worker/model/families/parts.h"

namespace traind {
Architecture DescribeLikeLlama(ConfigReader& config,
                               const LlamaDefaults& defaults) {
  Architecture model;
  model.vocab_size = config.Size("vocab_size", defaults.vocab_size);
  model.hidden_size = config.Size("hidden_size", 4096);
  model.layers = config.Layers("num_hidden_layers", 32);
  model.num_attention_heads = config.Size("num_attention_heads", 32);
  const bool ungrouped =
      defaults.num_key_value_heads == 0 || config.IsNull("num_key_value_heads");
  model.num_key_value_heads = config.Size(
      "num_key_value_heads",
      ungrouped ? model.num_attention_heads : defaults.num_key_value_heads);
  config.Require(model.num_attention_heads % model.num_key_value_heads == 0,
                 "num_key_value_heads",
                 absl::StrCat("must divide num_attention_heads, and is ",
                              model.num_key_value_heads));
  const bool derived = defaults.head_dim == 0;
  config.Require(!derived || config.Has("head_dim") ||
                     model.hidden_size % model.num_attention_heads == 0,
                 "num_attention_heads", "must divide hidden_size");
  model.head_dim = config.Size(
      "head_dim", derived ? model.hidden_size / model.num_attention_heads
                          : defaults.head_dim);
  config.Require(model.head_dim % 2 == 0, "head_dim", "must be even");
  model.intermediate_size =
      config.Size("intermediate_size", defaults.intermediate_size);
  model.max_position_embeddings =
      config.Size("max_position_embeddings", defaults.max_position_embeddings);
  model.norm = NormKind::kRmsNorm;
  model.norm_eps = config.Number("rms_norm_eps", 1e-6);
  model.activation = config.ActivationFunction("hidden_act", "silu");
  ReadRotary(config, config.Number("rope_theta", 10000), std::nullopt, model);
  model.tied_head = config.Flag("tie_word_embeddings", false);
  model.padding_token = config.TokenId("pad_token_id");
  model.attention_dropout = config.Rate("attention_dropout", 0);
  model.init_std = model.residual_init_std =
      config.Number("initializer_range", 0.02);
  model.names = {.body = "model.",
                 .token_embedding = "embed_tokens",
                 .final_norm = "norm",
                 .layers = "layers.",
                 .attention_norm = "input_layernorm",
                 .query_key_value = {"self_attn.q_proj", "self_attn.k_proj",
                                     "self_attn.v_proj"},
                 .attention_out = "self_attn.o_proj",
                 .mlp_norm = "post_attention_layernorm",
                 .mlp_gate = "mlp.gate_proj",
                 .mlp_up = "mlp.up_proj",
                 .mlp_down = "mlp.down_proj"};
  return model;
}

int64_t ReadWindow(ConfigReader& config) {
  return config.Size("sliding_window",
                     config.IsNull("sliding_window") ? 0 : 4096,
                     /*least=*/config.Flag("use_sliding_window", true) ? 1 : 0);
}

}  // namespace traind
