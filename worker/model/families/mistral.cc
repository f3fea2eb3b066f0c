#include "worker/model/families/families.h"
#include "worker/model/families/parts.h"

namespace traind {

Architecture DescribeMistral(ConfigReader& config) {
  Architecture model =
      DescribeLikeLlama(config, {.intermediate_size = 14336,
                                 .num_key_value_heads = 8,
                                 .max_position_embeddings = 131072});
  config.Require(!config.Has("layer_types"), "layer_types", "is not supported");
  const int64_t window = ReadWindow(config);
  for (LayerSpec& layer : model.layers)
    AttentionOf(layer).sliding_window = window;
  return model;
}

}  // namespace traind
