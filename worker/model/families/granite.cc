#include "worker/model/families/families.h"
#include "worker/model/families/parts.h"

namespace traind {

Architecture DescribeGranite(ConfigReader& config) {
  Architecture model = DescribeLlama(config);
  model.embedding_scale = config.Number("embedding_multiplier", 1);
  model.residual_scale = config.Number("residual_multiplier", 1);
  model.logit_scale = 1 / config.Positive("logits_scaling", 1);
  const double scale = config.Positive("attention_multiplier", 1);
  for (LayerSpec& layer : model.layers) AttentionOf(layer).scale = scale;
  return model;
}

}  // namespace traind
