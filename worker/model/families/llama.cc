#include "worker/model/families/families.h"
#include "worker/model/families/parts.h"

namespace traind {

Architecture DescribeLlama(ConfigReader& config) {
  Architecture model = DescribeLikeLlama(config, {});
  model.query_key_value_bias = model.attention_out_bias =
      config.Flag("attention_bias", false);
  model.mlp_bias = config.Flag("mlp_bias", false);
  return model;
}

}  // namespace traind
