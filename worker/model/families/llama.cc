#include <algorithm>
#include <cmath>
#include <numbers>

#include "worker/model/families/families.h"

namespace traind {
namespace {

// Llama 3 slows its long waves by `factor`, keeps the short, and blends
// between.
void ScaleAsLlama3(ConfigReader& config, const std::string& group,
                   std::vector<float>& frequencies) {
  const double factor = config.Number(group + "factor", 8);
  const double low = config.Number(group + "low_freq_factor", 1);
  const double high = config.Number(group + "high_freq_factor", 4);
  const double context =
      config.Size(group + "original_max_position_embeddings", 8192);
  for (float& frequency : frequencies) {
    const double turns = context * frequency / (2 * std::numbers::pi);
    const double kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
    frequency *= kept + (1 - kept) / factor;
  }
}

std::vector<float> RotaryFrequencies(ConfigReader& config, int64_t head_width) {
  // Transformers 4 has `rope_theta` and `rope_scaling`; 5 joins them.
  const std::string group =
      config.Has("rope_scaling") ? "rope_scaling." : "rope_parameters.";
  const float theta =
      config.Number(group + "rope_theta", config.Number("rope_theta", 10000));
  std::vector<float> frequencies(head_width / 2);
  for (size_t i = 0; i < frequencies.size(); ++i) {
    frequencies[i] = 1 / std::pow(theta, 2.0f * i / head_width);
  }
  const std::string type =
      config.Text(group + "rope_type", config.Text(group + "type", "default"));
  if (type == "llama3") {
    ScaleAsLlama3(config, group, frequencies);
  } else {
    config.Require(type == "default", group + "rope_type",
                   absl::StrCat("'", type, "' is not supported"));
  }
  return frequencies;
}

}  // namespace

Architecture DescribeLlama(ConfigReader& config) {
  Architecture model;
  model.vocabulary = config.Size("vocab_size", 32000);
  model.width = config.Size("hidden_size", 4096);
  model.layers = config.Size("num_hidden_layers", 32);
  model.heads = config.Size("num_attention_heads", 32);
  config.Require(model.width % model.heads == 0, "num_attention_heads",
                 "must divide hidden_size");
  model.key_value_heads = config.Size("num_key_value_heads", model.heads);
  config.Require(model.heads % model.key_value_heads == 0,
                 "num_key_value_heads", "must divide num_attention_heads");
  model.head_width = config.Size("head_dim", model.width / model.heads);
  config.Require(model.head_width % 2 == 0, "head_dim", "must be even");
  model.mlp_width = config.Size("intermediate_size", 11008);
  model.max_positions = config.Size("max_position_embeddings", 2048);
  model.norm = NormKind::kRmsNorm;
  model.norm_eps = config.Number("rms_norm_eps", 1e-6);
  model.activation = config.ActivationFunction("hidden_act", "silu");
  model.rotary_frequencies = RotaryFrequencies(config, model.head_width);
  model.attention_bias = config.Flag("attention_bias", false);
  model.mlp_bias = config.Flag("mlp_bias", false);
  model.tied_head = config.Flag("tie_word_embeddings", false);
  model.padding_token = config.TokenId("pad_token_id");
  model.attention_dropout = config.Rate("attention_dropout", 0);
  model.init_deviation = model.residual_init_deviation =
      config.Number("initializer_range", 0.02);
  model.names = {.body = "model.",
                 .token_embedding = "embed_tokens",
                 .final_norm = "norm",
                 .layers = "layers.",
                 .attention_norm = "input_layernorm",
                 .query_key_value = {"self_attn.q_proj", "self_attn.k_proj",
                                     "self_attn.v_proj"},
                 .attention_out = "self_attn.o_proj",
                 .mlp_norm = "post_attention_layernorm",
                 .mlp_gate = "mlp.gate_proj",
                 .mlp_up = "mlp.up_proj",
                 .mlp_down = "mlp.down_proj"};
  return model;
}

}  // namespace traind
