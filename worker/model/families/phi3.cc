#include "worker/model/families/families.h"
#include "worker/model/families/parts.h"
#include "worker/model/families/rotary.h"

namespace traind {

Architecture DescribePhi3(ConfigReader& config) {
  Architecture model =
      DescribeLikeLlama(config, {.vocab_size = 32064,
                                 .hidden_size = 3072,
                                 .intermediate_size = 8192,
                                 .max_position_embeddings = 4096,
                                 .rms_norm_eps = 1e-5,
                                 .pad_token_id = 32000,
                                 .rope_theta = std::nullopt});
  config.Default("original_max_position_embeddings", "4096");
  AddRope(config,
          {.theta = config.Number("rope_theta", 10000),
           .share = config.Number("partial_rotary_factor", 1),
           .only_longrope = true},
          model);
  config.RequireFlag("attention_bias", false);
  config.RequireFlag("mlp_bias", false);
  config.RequireFlag("lm_head_bias", false);
  model.residual_dropout = config.Rate("resid_pdrop", 0);
  if (config.Rate("embd_pdrop", 0) > 0) config.Ignore("embd_pdrop");
  const int64_t window = ReadWindow(config, /*fallback=*/0);
  for (LayerSpec& layer : model.layers) {
    AttentionOf(layer).qkv_proj = {"self_attn.qkv_proj"};
    AttentionOf(layer).sliding_window = window;
    auto& mlp = std::get<MlpSpec>(layer.feed_forward);
    mlp.fused_gate = true;
    mlp.gate_proj.clear();
    mlp.up_proj = "mlp.gate_up_proj";
  }
  return model;
}

}  // namespace traind
