#ifndef WORKER_MODEL_ARCHITECTURE_H_
#define WORKER_MODEL_ARCHITECTURE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kernels/activation.h"

namespace traind {

enum class NormKind { kLayerNorm, kRmsNorm };
using kernels::Activation;

// Hugging Face's names for a family's modules, without ".weight" or ".bias".
struct ModuleNames {
  // Precedes every name but the head's. Some checkpoints leave it out.
  std::string body;
  std::string token_embedding;
  // Empty with rotary positions.
  std::string position_embedding;
  std::string final_norm;
  std::string head = "lm_head";

  // Followed by the layer's number, a dot, and one of the names below.
  std::string layers;
  std::string attention_norm;
  // Three projections, or one that gives query, key and value side by side.
  std::vector<std::string> query_key_value;
  std::string attention_out;
  std::string mlp_norm;
  // Empty if the MLP has no gate.
  std::string mlp_gate;
  std::string mlp_up;
  std::string mlp_down;
};

// A decoder, described as far as the families differ.
struct Architecture {
  int64_t query_width() const { return heads * head_width; }
  int64_t key_width() const { return key_value_heads * head_width; }
  bool gated() const { return !names.mlp_gate.empty(); }

  int64_t vocabulary = 0;
  int64_t width = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t key_value_heads = 0;
  int64_t head_width = 0;
  int64_t mlp_width = 0;
  int64_t max_positions = 0;

  NormKind norm = NormKind::kLayerNorm;
  double norm_eps = 0;
  Activation activation = Activation::kGelu;
  // Radians for each position; empty with learned positions.
  std::vector<float> rotary_frequencies;
  bool attention_bias = false;
  bool mlp_bias = false;
  bool tied_head = false;
  // The layers' weights are stored [in, out], and not [out, in].
  bool weights_in_by_out = false;
  // Looking this token up gives its embedding no gradient.
  std::optional<int64_t> padding_token;

  double embedding_dropout = 0;
  double attention_dropout = 0;
  double residual_dropout = 0;

  // Deviations of fresh weights, and of those that write to the residual.
  double init_deviation = 0;
  double residual_init_deviation = 0;

  ModuleNames names;
};

}  // namespace traind

#endif  // WORKER_MODEL_ARCHITECTURE_H_
