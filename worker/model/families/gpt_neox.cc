#include "worker/model/families/families.h"
#include "worker/model/families/parts.h"

namespace traind {

Architecture DescribeGptNeox(ConfigReader& config) {
  Architecture model;
  model.vocab_size = config.Size("vocab_size", 50432);
  model.hidden_size = config.Size("hidden_size", 6144);
  model.layers = config.Layers("num_hidden_layers", 44);
  model.num_attention_heads = model.num_key_value_heads =
      config.Size("num_attention_heads", 64);
  config.Require(model.hidden_size % model.num_attention_heads == 0,
                 "num_attention_heads", "must divide hidden_size");
  model.head_dim = model.hidden_size / model.num_attention_heads;
  model.intermediate_size = config.Size("intermediate_size", 24576);
  model.max_position_embeddings = config.Size("max_position_embeddings", 2048);
  model.norm = NormKind::kLayerNorm;
  model.norm_eps = config.Number("layer_norm_eps", 1e-5);
  model.activation = config.ActivationFunction("hidden_act", "gelu");
  ReadRotary(config, config.Number("rotary_emb_base", 10000),
             config.Number("rotary_pct", 0.25), model);
  model.parallel_residual = config.Flag("use_parallel_residual", true);
  model.query_key_value_bias = model.attention_out_bias =
      config.Flag("attention_bias", true);
  model.mlp_bias = model.interleaved_heads = true;
  model.tied_head = config.Flag("tie_word_embeddings", false);
  model.attention_dropout = config.Rate("attention_dropout", 0);
  model.embedding_dropout = model.residual_dropout =
      config.Rate("hidden_dropout", 0);
  model.init_std = model.residual_init_std =
      config.Number("initializer_range", 0.02);
  model.names = {.body = "gpt_neox.",
                 .token_embedding = "embed_in",
                 .final_norm = "final_layer_norm",
                 .head = "embed_out",
                 .layers = "layers.",
                 .attention_norm = "input_layernorm",
                 .query_key_value = {"attention.query_key_value"},
                 .attention_out = "attention.dense",
                 .mlp_norm = "post_attention_layernorm",
                 .mlp_up = "mlp.dense_h_to_4h",
                 .mlp_down = "mlp.dense_4h_to_h"};
  return model;
}

}  // namespace traind
