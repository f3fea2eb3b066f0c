#include "worker/model/families/families.h"
#include "worker/model/families/rotary.h"

namespace traind {

Architecture DescribeGptNeox(ConfigReader& config) {
  Architecture model;
  model.vocab_size = config.Size("vocab_size", 50432);
  model.hidden_size = config.Size("hidden_size", 6144);
  const int64_t layers = config.Layers("num_hidden_layers", 44);
  const int64_t heads = config.Size("num_attention_heads", 64);
  config.Require(model.hidden_size % heads == 0, "num_attention_heads",
                 "must divide hidden_size");
  AttentionSpec attention{.num_attention_heads = heads,
                          .num_key_value_heads = heads,
                          .head_dim = model.hidden_size / heads,
                          .rope = 0,
                          .interleaved_heads = true,
                          .qkv_proj = {"attention.query_key_value"},
                          .o_proj = "attention.dense"};
  MlpSpec mlp{.intermediate_size = config.Size("intermediate_size", 24576),
              .bias = true,
              .up_proj = "mlp.dense_h_to_4h",
              .down_proj = "mlp.dense_4h_to_h"};
  model.max_position_embeddings = config.Size("max_position_embeddings", 2048);
  model.norm = NormKind::kLayerNorm;
  model.norm_eps = config.Number("layer_norm_eps", 1e-5);
  mlp.activation = config.ActivationFunction("hidden_act", "gelu");
  const bool parallel_residual = config.Flag("use_parallel_residual", true);
  attention.qkv_bias = attention.out_bias = config.Flag("attention_bias", true);
  model.tied_head = config.Flag("tie_word_embeddings", false);
  attention.dropout = config.Rate("attention_dropout", 0);
  model.embedding_dropout = model.residual_dropout =
      config.Rate("hidden_dropout", 0);
  model.init_std = model.residual_init_std =
      config.Number("initializer_range", 0.02);
  model.names = {.body = "gpt_neox.",
                 .token_embedding = "embed_in",
                 .final_norm = "final_layer_norm",
                 .head = "embed_out",
                 .layers = "layers."};
  model.layers.assign(
      layers, {"input_layernorm", attention, "post_attention_layernorm", mlp,
               parallel_residual});
  AddRope(config,
          {.theta = config.Number("rotary_emb_base", 10000),
           .share = config.Number("rotary_pct", 0.25)},
          model);
  return model;
}

}  // namespace traind
