// Describes one decoder layer. The structs say what a layer is, and need no
// LibTorch. worker/model/sublayer.h turns them into code that runs.
#ifndef WORKER_MODEL_CONFIG_LAYER_SPEC_H_
#define WORKER_MODEL_CONFIG_LAYER_SPEC_H_

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "kernels/activation.h"

namespace traind {

using kernels::Activation;

// A linear layer inside a decoder layer. Each can take a LoRA adapter.
struct Projection {
  // The projections of one role share their input, and their outputs lie side
  // by side. The role's number selects the dropout masks of their adapters.
  enum class Role { kQueryKeyValue, kAttentionOut, kUp, kDown };

  Role role;
  std::string name;
  int64_t in_features, out_features;
  bool bias;
};

// The training FLOPs of a sublayer that are not those of its projections.
struct MixingFlops {
  // Is the cost of each pair of a token and an earlier token that it sees.
  double per_pair = 0;
  // Is the number of tokens that one sees, itself included, or 0 for all.
  int64_t window = 0;
};

// In the specs below, module names are those of Transformers within the layer,
// without ".weight" or ".bias". Projections returns them in the order in which
// the parameters are declared.

// Causal self-attention, with grouped queries if there are fewer key heads.
struct AttentionSpec {
  int64_t query_width() const { return num_attention_heads * head_dim; }
  int64_t key_width() const { return num_key_value_heads * head_dim; }
  bool has_qk_norm() const { return !q_norm.empty(); }
  std::vector<Projection> Projections(int64_t hidden_size) const;
  MixingFlops Flops() const { return {12.0 * query_width(), sliding_window}; }

  int64_t num_attention_heads = 0;
  int64_t num_key_value_heads = 0;
  int64_t head_dim = 0;
  // Is the number of tokens that a query sees, itself included, or 0 for all.
  int64_t sliding_window = 0;
  // Applies to the attention weights.
  double dropout = 0;
  bool qkv_bias = false;
  bool out_bias = false;
  // Is true if a single projection gives the query, key and value of each head
  // in turn, and not all queries first.
  bool interleaved_heads = false;

  // Names three projections, or one that gives the query, key and value.
  std::vector<std::string> qkv_proj;
  // These norm each head before its rotation. They are empty if there are none.
  std::string q_norm, k_norm;
  std::string o_proj;
};

// Computes down(activation(up(x))), or down(activation(gate(x)) * up(x)).
struct MlpSpec {
  bool gated() const { return !gate_proj.empty(); }
  std::vector<Projection> Projections(int64_t hidden_size) const;
  static MixingFlops Flops() { return {}; }

  int64_t intermediate_size = 0;
  Activation activation = Activation::kGelu;
  bool bias = false;

  // Is empty if the MLP has no gate.
  std::string gate_proj;
  std::string up_proj;
  std::string down_proj;
};

// Lists the kinds of sublayer.
using SublayerSpec = std::variant<AttentionSpec, MlpSpec>;

// With the layer's input x, and dropout on the result of each sublayer:
//   h = x + token_mixer(token_mixer_norm(x))
//   y = h + feed_forward(feed_forward_norm(h))
struct LayerSpec {
  std::string token_mixer_norm;
  SublayerSpec token_mixer;
  std::string feed_forward_norm;
  SublayerSpec feed_forward;
  // Is true if the feed-forward part reads x, and not h.
  bool parallel_residual = false;
};

}  // namespace traind

#endif  // WORKER_MODEL_CONFIG_LAYER_SPEC_H_
