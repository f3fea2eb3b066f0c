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
    for (int64_t i = 0; i < model.layers; ++i)
      types.emplace_back(slides && i >= first ? "sliding_attention"
                                              : "full_attention");
  }
  config.Require(std::ssize(types) == model.layers, "layer_types",
                 "needs one for each layer");
  for (const std::string& type : types) {
    const bool full = type == "full_attention";
    config.Require(full || (slides && type == "sliding_attention"),
                   "layer_types",
                   absl::StrCat("'", type, "' is not supported",
                                slides ? "" : " without use_sliding_window"));
    model.windows.push_back(full ? 0 : window);
  }
  return model;
}

}  // namespace

Architecture DescribeQwen2(ConfigReader& config) {
  Architecture model = DescribeQwen(config, /*head_dim=*/0);
  model.query_key_value_bias = true;
  return model;
}

Architecture DescribeQwen3(ConfigReader& config) {
  Architecture model = DescribeQwen(config, /*head_dim=*/128);
  model.query_key_value_bias = model.attention_out_bias =
      config.Flag("attention_bias", false);
  model.names.query_norm = "self_attn.q_norm";
  model.names.key_norm = "self_attn.k_norm";
  return model;
}

}  // namespace traind
