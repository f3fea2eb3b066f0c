#include "worker/model/families/families.h"
#include "worker/model/families/parts.h"

namespace traind {

Architecture DescribeSmolLm3(ConfigReader& config) {
  Architecture model =
      DescribeLikeLlama(config, {.vocab_size = 128256,
                                 .hidden_size = 2048,
                                 .num_hidden_layers = 36,
                                 .num_attention_heads = 16,
                                 .num_key_value_heads = 4,
                                 .max_position_embeddings = 32768,
                                 .tie_word_embeddings = true,
                                 .pad_token_id = 128004,
                                 .rope_theta = 2e6});
  ReadAttentionBias(config, model);
  ReadMlpBias(config, model);
  // In spite of the key's name, a 1 marks a layer that rotates.
  const std::vector<double> rotates = config.Numbers("no_rope_layers");
  const int64_t interval = config.Size("no_rope_layer_interval", 4);
  config.Require(rotates.empty() || rotates.size() >= model.layers.size(),
                 "no_rope_layers", "needs one for each layer");
  for (size_t i = 0; i < model.layers.size(); ++i) {
    if (i < rotates.size() ? rotates[i] == 0 : (i + 1) % interval == 0)
      AttentionOf(model.layers[i]).rope.reset();
  }
  const bool slides = config.Flag("use_sliding_window", false);
  ReadWindows(
      config, ReadWindow(config, /*fallback=*/0),
      [&](int64_t n) {
        return slides && !AttentionOf(model.layers[n - 1]).rope;
      },
      model);
  return model;
}

}  // namespace traind
