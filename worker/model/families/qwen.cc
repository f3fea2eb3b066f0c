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
  const int64_t window = ReadWindow(config);
  const bool slides = config.Flag("use_sliding_window", false);
  const int64_t first = config.Size("max_window_layers", 28, /*least=*/0);
  std::vector<std::string> types = config.Texts("layer_types");
  if (types.empty()) {
    for (int64_t i = 0; i < model.num_hidden_layers(); ++i)
      types.emplace_back(slides && i >= first ? "sliding_attention"
                                              : "full_attention");
  }
  config.Require(types.size() == model.layers.size(), "layer_types",
                 "needs one for each layer");
  for (size_t i = 0; i < std::min(types.size(), model.layers.size()); ++i) {
    const std::string& type = types[i];
    const bool full = type == "full_attention";
    config.Require(full || (slides && type == "sliding_attention"),
                   "layer_types",
                   absl::StrCat("'", type, "' is not supported",
                                slides ? "" : " without use_sliding_window"));
    AttentionOf(model.layers[i]).sliding_window = full ? 0 : window;
  }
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
  const bool bias = config.Flag("attention_bias", false);
  for (LayerSpec& layer : model.layers) {
    AttentionSpec& attention = AttentionOf(layer);
    attention.qkv_bias = attention.out_bias = bias;
    attention.q_norm = "self_attn.q_norm";
    attention.k_norm = "self_attn.k_norm";
  }
  return model;
}

}  // namespace traind
