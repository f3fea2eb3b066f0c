#include <algorithm>

#include "worker/model/families/families.h"
#include "worker/model/families/parts.h"

namespace traind {
namespace {

Architecture DescribeQwen(ConfigReader& config, int64_t head_dim) {
  Architecture model =
      DescribeLikeLlama(config, {.vocab_size = 151936,
                                 .intermediate_size = 22016,
                                 .num_key_value_heads = 32,
                                 .head_dim = head_dim,
                                 .max_position_embeddings = 32768});
  const bool allowed = config.Flag("use_sliding_window", false);
  const int64_t first = config.Size("max_window_layers", 28, /*least=*/0);
  const std::vector<bool> slides = ReadWindows(
      config, ReadWindow(config),
      [&](int64_t n) { return allowed && n > first; }, model);
  config.Require(
      allowed || std::count(slides.begin(), slides.end(), true) == 0,
      "layer_types",
      "'sliding_attention' is not supported without use_sliding_window");
  return model;
}

}  // namespace

Architecture DescribeQwen2(ConfigReader& config) {
  Architecture model = DescribeQwen(config, /*head_dim=*/0);
  for (LayerSpec& layer : model.layers) AttentionOf(layer).qkv_bias = true;
  return model;
}

Architecture DescribeQwen3(ConfigReader& config) {
  Architecture model = DescribeQwen(config, /*head_dim=*/128);
  ReadAttentionBias(config, model);
  AddQkNorms(model);
  return model;
}

Architecture DescribeQwen3Moe(ConfigReader& config) {
  Architecture model =
      DescribeLikeLlama(config, {.vocab_size = 151936,
                                 .hidden_size = 2048,
                                 .intermediate_size = 6144,
                                 .num_hidden_layers = 24,
                                 .num_key_value_heads = 4,
                                 .max_position_embeddings = 32768});
  ReadAttentionBias(config, model);
  AddQkNorms(model);
  MoeSpec experts =
      ReadExperts(config, {128, 8, 768}, "moe_intermediate_size", model);
  experts.norm_topk_prob = config.Flag("norm_topk_prob", false);
  const int64_t window = ReadWindow(config);
  const bool slides = config.Flag("use_sliding_window", false);
  const int64_t step = config.Size("decoder_sparse_step", 1);
  const std::vector<double> dense = config.Numbers("mlp_only_layers");
  for (int64_t i = 0; i < model.num_hidden_layers(); ++i) {
    AttentionOf(model.layers[i]).sliding_window = slides ? window : 0;
    if ((i + 1) % step == 0 && std::ranges::count(dense, i) == 0)
      model.layers[i].feed_forward = experts;
  }
  return model;
}

}  // namespace traind
