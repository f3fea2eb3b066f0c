#include <cmath>

#include "worker/model/families/families.h"

namespace traind {

Architecture DescribeGpt2(ConfigReader& config) {
  config.Alias("hidden_size", "n_embd");
  config.Alias("num_hidden_layers", "n_layer");
  config.Alias("num_attention_heads", "n_head");
  config.Alias("max_position_embeddings", "n_positions");
  config.RequireFlag("scale_attn_weights", true);
  config.RequireFlag("scale_attn_by_inverse_layer_idx", false);
  config.RequireFlag("add_cross_attention", false);

  Architecture model;
  model.vocab_size = config.Size("vocab_size", 50257);
  model.hidden_size = config.Size("n_embd", 768);
  model.layers = config.Layers("n_layer", 12);
  model.num_attention_heads = model.num_key_value_heads =
      config.Size("n_head", 12);
  config.Require(model.hidden_size % model.num_attention_heads == 0, "n_head",
                 "must divide n_embd");
  model.head_dim = model.hidden_size / model.num_attention_heads;
  model.intermediate_size = config.Size("n_inner", 4 * model.hidden_size);
  model.max_position_embeddings = config.Size("n_positions", 1024);
  model.norm = NormKind::kLayerNorm;
  model.norm_eps = config.Number("layer_norm_epsilon", 1e-5);
  model.activation =
      config.ActivationFunction("activation_function", "gelu_new");
  model.query_key_value_bias = model.attention_out_bias = model.mlp_bias = true;
  model.tied_head = config.Flag("tie_word_embeddings", true);
  model.weights_in_by_out = true;
  model.embedding_dropout = config.Rate("embd_pdrop", 0.1);
  model.attention_dropout = config.Rate("attn_pdrop", 0.1);
  model.residual_dropout = config.Rate("resid_pdrop", 0.1);
  model.init_std = config.Number("initializer_range", 0.02);
  model.residual_init_std = model.init_std / std::sqrt(2.0 * model.layers);
  model.names = {.body = "transformer.",
                 .token_embedding = "wte",
                 .position_embedding = "wpe",
                 .final_norm = "ln_f",
                 .layers = "h.",
                 .attention_norm = "ln_1",
                 .query_key_value = {"attn.c_attn"},
                 .attention_out = "attn.c_proj",
                 .mlp_norm = "ln_2",
                 .mlp_up = "mlp.c_fc",
                 .mlp_down = "mlp.c_proj"};
  return model;
}

}  // namespace traind
