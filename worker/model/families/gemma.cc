#include <cmath>

#include "worker/model/families/families.h"
#include "worker/model/families/parts.h"
#include "worker/model/families/rotary.h"

namespace traind {
namespace {

// Returns 0 for a null, which turns the cap off.
double ReadCap(ConfigReader& config, const std::string& key, double fallback) {
  return config.Number(key, config.IsNull(key) ? 0 : fallback);
}

Architecture DescribeGemma(ConfigReader& config, int64_t vocab_size,
                           int64_t positions, std::optional<double> theta) {
  Architecture model =
      DescribeLikeLlama(config, {.vocab_size = vocab_size,
                                 .hidden_size = 2304,
                                 .intermediate_size = 9216,
                                 .num_hidden_layers = 26,
                                 .num_attention_heads = 8,
                                 .num_key_value_heads = 4,
                                 .head_dim = 256,
                                 .max_position_embeddings = positions,
                                 .tie_word_embeddings = true,
                                 .pad_token_id = 0,
                                 .rope_theta = theta,
                                 .activation_key = "hidden_activation",
                                 .activation = "gelu_pytorch_tanh"});
  config.RequireFlag("use_bidirectional_attention", false);
  ReadAttentionBias(config, model);
  model.norm_weight_offset = 1;
  model.embedding_scale = std::sqrt(model.hidden_size);
  model.rounds_embedding_scale = true;
  const int64_t scalar = config.Size("query_pre_attn_scalar", 256);
  for (LayerSpec& layer : model.layers) {
    AttentionOf(layer).scale = 1 / std::sqrt(scalar);
    layer.token_mixer_post_norm = "post_attention_layernorm";
    layer.feed_forward_norm = "pre_feedforward_layernorm";
    layer.feed_forward_post_norm = "post_feedforward_layernorm";
  }
  return model;
}

}  // namespace

Architecture DescribeGemma2(ConfigReader& config) {
  Architecture model = DescribeGemma(config, 256000, 8192, /*theta=*/10000);
  ReadWindows(
      config, ReadWindow(config), [](int64_t n) { return n % 2 == 1; }, model);
  model.logit_softcap = ReadCap(config, "final_logit_softcapping", 30);
  const double softcap = ReadCap(config, "attn_logit_softcapping", 50);
  for (LayerSpec& layer : model.layers) AttentionOf(layer).softcap = softcap;
  return model;
}

Architecture DescribeGemma3Text(ConfigReader& config) {
  Architecture model = DescribeGemma(config, 262208, 131072, std::nullopt);
  AddQkNorms(model);
  const int64_t pattern = config.Size("sliding_window_pattern", 6);
  const std::vector<bool> slides = ReadWindows(
      config, ReadWindow(config), [&](int64_t n) { return n % pattern != 0; },
      model);
  AddRopesByLayerType(config, config.Number("rope_theta", 1e6),
                      config.Number("rope_local_base_freq", 1e4), slides,
                      model);
  model.logit_softcap = ReadCap(config, "final_logit_softcapping", 0);
  config.Ignore("attn_logit_softcapping");
  return model;
}

Architecture DescribeGemma3(ConfigReader& config) {
  Architecture model =
      DescribeTextModel(config, DescribeGemma3Text, /*tied=*/true);
  StoreAsLlava(model.names);
  config.Ignore("text_config.final_logit_softcapping");
  model.logit_softcap = 0;
  return model;
}

}  // namespace traind
