#include "worker/model/families/families.h"
#include "worker/model/families/parts.h"

namespace traind {

Architecture DescribeMixtral(ConfigReader& config) {
  Architecture model =
      DescribeLikeLlama(config, {.num_key_value_heads = 8,
                                 .max_position_embeddings = 131072,
                                 .rms_norm_eps = 1e-5,
                                 .rope_theta = 1e6});
  config.Require(config.Number("router_jitter_noise", 0) == 0,
                 "router_jitter_noise", "only 0 is supported");
  const MoeSpec experts =
      ReadExperts(config, {8, 2, 14336}, "intermediate_size", model);
  const int64_t window = ReadWindow(config, /*fallback=*/0);
  for (LayerSpec& layer : model.layers) {
    AttentionOf(layer).sliding_window = window;
    layer.feed_forward = experts;
  }
  model.names.expert_parts = {"w1", "w3", "w2"};
  model.names.renamings = {{".block_sparse_moe.", ".mlp.", /*exported=*/true}};
  return model;
}

}  // namespace traind
