#ifndef WORKER_MODEL_ARCHITECTURE_H_
#define WORKER_MODEL_ARCHITECTURE_H_

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "kernels/activation.h"

namespace traind {

enum class NormKind { kLayerNorm, kRmsNorm };
using kernels::Activation;

// Hugging Face's names for a family's modules, without ".weight" or ".bias".
struct ModuleNames {
  std::string LayerPrefix(int64_t layer) const {
    return body + layers + std::to_string(layer) + ".";
  }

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
  // Three projections, or one that gives query, key and value.
  std::vector<std::string> query_key_value;
  // Of each head, before its rotation. Empty if there are none.
  std::string query_norm, key_norm;
  std::string attention_out;
  std::string mlp_norm;
  // Empty if the MLP has no gate.
  std::string mlp_gate;
  std::string mlp_up;
  std::string mlp_down;
};

// A linear layer of a block.
struct Projection {
  // Those of one role share their input, and their outputs lie side by side.
  enum class Role { kQueryKeyValue, kAttentionOut, kUp, kDown };

  Role role;
  std::string name;
  int64_t in, out;
  bool bias;
};

// Adds scale * B A to some of the weights, where A has `rank` rows.
struct Lora {
  double scale() const { return alpha / rank; }

  int64_t rank = 0;
  double alpha = 0;
  double dropout = 0;
  // Full names of projections.
  std::set<std::string> modules;
};

// PEFT's name for a module's matrix 'A' or 'B'.
inline std::string AdapterTensorName(const std::string& module, char matrix) {
  return "base_model.model." + module + ".lora_" + matrix + ".weight";
}

// A decoder, described as far as the families differ.
struct Architecture {
  int64_t query_width() const { return num_attention_heads * head_dim; }
  int64_t key_width() const { return num_key_value_heads * head_dim; }
  bool gated() const { return !names.mlp_gate.empty(); }
  bool has_qk_norm() const { return !names.query_norm.empty(); }
  // How many tokens a query sees, itself included; 0 is all.
  int64_t WindowOf(int64_t layer) const {
    return windows.empty() ? 0 : windows[layer];
  }
  // With their full names.
  std::vector<Projection> ProjectionsOf(int64_t layer) const;

  int64_t vocab_size = 0;
  int64_t hidden_size = 0;
  int64_t layers = 0;
  int64_t num_attention_heads = 0;
  int64_t num_key_value_heads = 0;
  int64_t head_dim = 0;
  int64_t intermediate_size = 0;
  int64_t max_position_embeddings = 0;

  NormKind norm = NormKind::kLayerNorm;
  double norm_eps = 0;
  Activation activation = Activation::kGelu;
  // Radians for each position; empty with learned positions. There may be fewer
  // than a head has pairs.
  std::vector<float> inv_freq;
  // Multiplies the sines and cosines.
  double rotary_scale = 1;
  // By layer; empty if none has a window.
  std::vector<int64_t> windows;
  // The MLP reads the block's input, and not the attention's result.
  bool parallel_residual = false;
  bool query_key_value_bias = false;
  bool attention_out_bias = false;
  bool mlp_bias = false;
  bool tied_head = false;
  // The one projection gives each head's query, key and value in turn, and not
  // all queries first.
  bool interleaved_heads = false;
  // The layers' weights are stored [in, out], and not [out, in].
  bool weights_in_by_out = false;
  // Looking this token up gives its embedding no gradient.
  std::optional<int64_t> padding_token;

  double embedding_dropout = 0;
  double attention_dropout = 0;
  double residual_dropout = 0;

  // Deviations of fresh weights, and of those that write to the residual.
  double init_std = 0;
  double residual_init_std = 0;

  ModuleNames names;

  // Only an adapter is trained.
  bool frozen = false;
  // Without modules if there is no adapter.
  Lora lora;
};

}  // namespace traind

#endif  // WORKER_MODEL_ARCHITECTURE_H_
