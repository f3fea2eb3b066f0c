#include "worker/model/families/families.h"
#include "worker/model/families/parts.h"
#include "worker/model/families/rotary.h"

namespace traind {
namespace {

GatedDeltaNetSpec ReadGatedDeltaNet(ConfigReader& config) {
  const GatedDeltaNetSpec spec{
      .num_key_heads = config.Size("linear_num_key_heads", 16),
      .num_value_heads = config.Size("linear_num_value_heads", 32),
      .key_head_dim = config.Size("linear_key_head_dim", 128, 1, 4096),
      .value_head_dim = config.Size("linear_value_head_dim", 128, 1, 4096),
      .conv_kernel_dim = config.Size("linear_conv_kernel_dim", 4, 1, 256),
      .activation = config.ActivationFunction("hidden_act", "silu"),
      .prefix = "linear_attn."};
  config.Require(spec.num_value_heads % spec.num_key_heads == 0,
                 "linear_num_key_heads", "must divide linear_num_value_heads");
  config.Require(spec.value_head_dim % 2 == 0, "linear_value_head_dim",
                 "must be even");
  return spec;
}

Architecture DescribeHybrid(ConfigReader& config, LlamaDefaults defaults) {
  defaults.vocab_size = 248320;
  defaults.num_attention_heads = 16;
  defaults.head_dim = 256;
  defaults.max_position_embeddings = 32768;
  defaults.rope_theta.reset();
  Architecture model = DescribeLikeLlama(config, defaults);
  model.norm_weight_offset = 1;
  ReadAttentionBias(config, model);
  AddQkNorms(model);
  config.RequireFlag("attn_output_gate", true);
  // These two divide the pairs among time, height and width, all of which are a
  // text's position.
  config.Has(RopeKey(config) + ".mrope_section");
  config.Has(RopeKey(config) + ".mrope_interleaved");
  AddRope(config,
          {.theta = config.Number("rope_theta", 10000),
           .share = config.Number("partial_rotary_factor", 0.25)},
          model);
  const GatedDeltaNetSpec delta_net = ReadGatedDeltaNet(config);
  const int64_t interval = config.Size("full_attention_interval", 4);
  const std::vector<bool> linear =
      ReadLayerTypes(config, model, "linear_attention",
                     [&](int64_t n) { return n % interval != 0; });
  for (size_t i = 0; i < linear.size(); ++i) {
    AttentionOf(model.layers[i]).output_gate = true;
    if (linear[i]) model.layers[i].token_mixer = delta_net;
  }
  // Transformers keeps the multimodal names when it saves the text model alone.
  model.names.renamings = {{"model.language_model.", "model."}};
  model.names.other_parts = {"mtp.", "model.visual."};
  return model;
}

Architecture DescribeMultimodal(ConfigReader& config,
                                Architecture (*describe)(ConfigReader&)) {
  Architecture model =
      DescribeTextModel(config, describe, /*tied=*/std::nullopt);
  // An adapter has these names if AutoModelForCausalLM loaded its base.
  model.names.renamings = {
      {"model.layers.", model.names.body + "layers."},
      {"model.embed_tokens.", model.names.Embedding() + "."}};
  return model;
}

}  // namespace

Architecture DescribeQwen35Text(ConfigReader& config) {
  return DescribeHybrid(config,
                        {.intermediate_size = 12288, .num_key_value_heads = 4});
}

Architecture DescribeQwen35MoeText(ConfigReader& config) {
  Architecture model = DescribeHybrid(
      config,
      {.hidden_size = 2048, .num_hidden_layers = 40, .num_key_value_heads = 2});
  MoeSpec experts =
      ReadExperts(config, {256, 8, 512}, "moe_intermediate_size", model);
  experts.shared_expert_size =
      config.Size("shared_expert_intermediate_size", 512);
  config.RequireFlag("norm_topk_prob", true);
  config.Require(config.Numbers("mlp_only_layers").empty(), "mlp_only_layers",
                 "is not supported");
  for (LayerSpec& layer : model.layers) layer.feed_forward = experts;
  model.names.experts_were_modules = false;
  return model;
}

Architecture DescribeQwen35(ConfigReader& config) {
  return DescribeMultimodal(config, DescribeQwen35Text);
}

Architecture DescribeQwen35Moe(ConfigReader& config) {
  return DescribeMultimodal(config, DescribeQwen35MoeText);
}

}  // namespace traind
