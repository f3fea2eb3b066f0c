#include "worker/model/families/families.h"
#include "worker/model/families/parts.h"

namespace traind {

Architecture DescribeLlama(ConfigReader& config) {
  Architecture model = DescribeLikeLlama(config, {});
  const bool attention_bias = config.Flag("attention_bias", false);
  const bool mlp_bias = config.Flag("mlp_bias", false);
  for (LayerSpec& layer : model.layers) {
    AttentionOf(layer).qkv_bias = AttentionOf(layer).out_bias = attention_bias;
    std::get<MlpSpec>(layer.feed_forward).bias = mlp_bias;
  }
  return model;
}

}  // namespace traind
