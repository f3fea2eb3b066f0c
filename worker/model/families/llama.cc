#include "worker/model/families/families.h"
#include "worker/model/families/parts.h"

namespace traind {

Architecture DescribeLlama(ConfigReader& config) {
  Architecture model = DescribeLikeLlama(config, {});
  ReadAttentionBias(config, model);
  ReadMlpBias(config, model);
  return model;
}

}  // namespace traind
