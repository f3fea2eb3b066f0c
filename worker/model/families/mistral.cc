#include "worker/model/families/families.h"
#include "worker/model/families/parts.h"
#include "worker/model/families/rotary.h"

namespace traind {

// Transformers takes a Mistral with `layer_types` for a Ministral.
Architecture DescribeMistral(ConfigReader& config) {
  Architecture model =
      DescribeLikeLlama(config, {.intermediate_size = 14336,
                                 .num_key_value_heads = 8,
                                 .max_position_embeddings = 131072});
  ReadWindows(config, ReadWindow(config), [](int64_t) { return true; }, model);
  // Transformers' Ministral cannot work this out by itself.
  if (config.Has("layer_types") || config.Text("model_type", "") == "ministral")
    config.Default("head_dim",
                   absl::StrCat(AttentionOf(model.layers[0]).head_dim));
  return model;
}

Architecture DescribeMinistral3(ConfigReader& config) {
  Architecture model =
      DescribeLikeLlama(config, {.vocab_size = 131072,
                                 .intermediate_size = 14336,
                                 .num_hidden_layers = 34,
                                 .num_key_value_heads = 8,
                                 .head_dim = 128,
                                 .max_position_embeddings = 262144,
                                 .rms_norm_eps = 1e-5,
                                 .pad_token_id = 11,
                                 .rope_theta = std::nullopt});
  config.Default(RopeKey(config), R"({
      "rope_type": "yarn", "rope_theta": 1e6, "factor": 16.0,
      "original_max_position_embeddings": 16384, "mscale": 1.0,
      "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.1})");
  const std::string group = RopeKey(config) + ".";
  const double beta = config.Number(group + "llama_4_scaling_beta", 0);
  const int64_t period = config.Size(group + "original_max_position_embeddings",
                                     model.max_position_embeddings);
  // It only repeats the outer key.
  config.Has(group + "max_position_embeddings");
  AddRope(config, {.theta = config.Number("rope_theta", 10000)}, model);
  model.ropes[0].query_growth = beta;
  model.ropes[0].query_period = period;
  const int64_t window = ReadWindow(config, /*fallback=*/0);
  config.Ignore("layer_types");
  for (LayerSpec& layer : model.layers)
    AttentionOf(layer).sliding_window = window;
  return model;
}

Architecture DescribeMistral3(ConfigReader& config) {
  const std::string key = "text_config.model_type";
  const std::string type = config.Text(key, "mistral");
  config.Require(
      type == "mistral" || type == "ministral" || type == "ministral3", key,
      "expected mistral, ministral or ministral3");
  Architecture model = DescribeTextModel(
      config, type == "ministral3" ? DescribeMinistral3 : DescribeMistral,
      /*tied=*/true);
  StoreAsLlava(model.names);
  return model;
}

}  // namespace traind
