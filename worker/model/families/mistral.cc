#include "worker/model/families/families.h"
#include "worker/model/families/parts.h"

namespace traind {

Architecture DescribeMistral(ConfigReader& config) {
  Architecture model = DescribeLikeLlama(
      config,
      {.mlp_width = 14336, .key_value_heads = 8, .max_positions = 131072});
  config.Require(!config.Has("layer_types"), "layer_types", "is not supported");
  model.windows.assign(model.layers, ReadWindow(config));
  return model;
}

}  // namespace traind
