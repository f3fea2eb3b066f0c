#include "worker/model/families/families.h"
#include "worker/model/families/parts.h"
#include "worker/model/families/rotary.h"

namespace traind {
namespace {

Architecture DescribeOlmo(ConfigReader& config, std::optional<double> theta) {
  Architecture model = DescribeLikeLlama(config, {.vocab_size = 50304,
                                                  .rms_norm_eps = 1e-5,
                                                  .pad_token_id = 1,
                                                  .rope_theta = theta});
  ReadAttentionBias(config, model);
  AddQkNorms(model);
  for (LayerSpec& layer : model.layers) {
    AttentionOf(layer).norms_span_heads = true;
    layer.token_mixer_norm = layer.feed_forward_norm = "";
    layer.token_mixer_post_norm = "post_attention_layernorm";
    layer.feed_forward_post_norm = "post_feedforward_layernorm";
  }
  return model;
}

}  // namespace

Architecture DescribeOlmo2(ConfigReader& config) {
  return DescribeOlmo(config, /*theta=*/10000);
}

Architecture DescribeOlmo3(ConfigReader& config) {
  Architecture model = DescribeOlmo(config, std::nullopt);
  const std::vector<bool> slides = ReadWindows(
      config, ReadWindow(config), [](int64_t n) { return n % 4 != 0; }, model);
  // Transformers gives an outer `rope_theta` only to the full layers.
  constexpr double kTheta = 500000;
  AddRopesByLayerType(config, config.Number("rope_theta", kTheta), kTheta,
                      slides, model);
  return model;
}

}  // namespace traind
