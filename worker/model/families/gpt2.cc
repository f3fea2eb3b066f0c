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
  const int64_t layers = config.Layers("n_layer", 12);
  const int64_t heads = config.Size("n_head", 12);
  config.Require(model.hidden_size % heads == 0, "n_head",
                 "must divide n_embd");
  AttentionSpec attention{.num_attention_heads = heads,
                          .num_key_value_heads = heads,
                          .head_dim = model.hidden_size / heads,
                          .qkv_bias = true,
                          .out_bias = true,
                          .qkv_proj = {"attn.c_attn"},
                          .o_proj = "attn.c_proj"};
  MlpSpec mlp{
      .intermediate_size = config.Size("n_inner", 4 * model.hidden_size),
      .bias = true,
      .up_proj = "mlp.c_fc",
      .down_proj = "mlp.c_proj"};
  model.max_position_embeddings = config.Size("n_positions", 1024);
  model.norm = NormKind::kLayerNorm;
  model.norm_eps = config.Number("layer_norm_epsilon", 1e-5);
  mlp.activation = config.ActivationFunction("activation_function", "gelu_new");
  model.tied_head = config.Flag("tie_word_embeddings", true);
  model.weights_in_by_out = true;
  model.embedding_dropout = config.Rate("embd_pdrop", 0.1);
  attention.dropout = config.Rate("attn_pdrop", 0.1);
  model.residual_dropout = config.Rate("resid_pdrop", 0.1);
  model.init_std = config.Number("initializer_range", 0.02);
  model.residual_init_std = model.init_std / std::sqrt(2.0 * layers);
  model.names = {.body = "transformer.",
                 .token_embedding = "wte",
                 .position_embedding = "wpe",
                 .final_norm = "ln_f",
                 .layers = "h."};
  model.layers.assign(layers, {"ln_1", attention, "ln_2", mlp});
  return model;
}

}  // namespace traind
