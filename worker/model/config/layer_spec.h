// Describes one decoder layer. The structs say what a layer is, and need no
// LibTorch. worker/model/sublayer.h turns them into code that runs.
#ifndef WORKER_MODEL_CONFIG_LAYER_SPEC_H_
#define WORKER_MODEL_CONFIG_LAYER_SPEC_H_

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "kernels/activation.h"

namespace traind {

using kernels::Activation;

// A linear map inside a decoder layer. Each can take a LoRA adapter.
struct Projection {
  // The projections of one role share their input, and their outputs lie side
  // by side. The role's number selects the dropout masks of their adapters.
  enum class Role {
    kQueryKeyValue,
    kAttentionOut,
    kUp,
    kDown,
    kRouter,
    kExpertsUp,
    kExpertsDown,
  };

  // Returns the name of the weight, which for experts is that of the
  // projection.
  std::string WeightName() const {
    return experts > 0 ? name : name + ".weight";
  }

  Role role;
  std::string name;
  int64_t in_features, out_features;
  bool bias = false;
  // Is false if Transformers keeps the weight in no nn.Linear. PEFT then adapts
  // it only through `target_parameters`.
  bool is_module = true;
  // Unless they are 0, the weight is [experts, out_features, in_features], and
  // a token passes through `active_experts` of those matrices.
  int64_t experts = 0, active_experts = 0;
};

// The training FLOPs of a sublayer that are not those of its projections.
struct MixingFlops {
  // Is the cost of each pair of a token and an earlier token that it sees.
  double per_pair = 0;
  // Is the number of tokens that one sees, itself included, or 0 for all.
  int64_t window = 0;
  double per_token = 0;
};

// In the specs below, module names are those of Transformers within the layer,
// without ".weight" or ".bias". Projections returns them in the order in which
// the parameters are declared.

// Causal self-attention, with grouped queries if there are fewer key heads.
struct AttentionSpec {
  int64_t query_width() const { return num_attention_heads * head_dim; }
  int64_t key_width() const { return num_key_value_heads * head_dim; }
  // Returns the width of the queries with their gates.
  int64_t q_proj_width() const { return (output_gate ? 2 : 1) * query_width(); }
  bool has_qk_norm() const { return !q_norm.empty(); }
  std::vector<Projection> Projections(int64_t hidden_size) const;
  MixingFlops Flops() const { return {12.0 * query_width(), sliding_window}; }

  int64_t num_attention_heads = 0;
  int64_t num_key_value_heads = 0;
  int64_t head_dim = 0;
  // Is the number of tokens that a query sees, itself included, or 0 for all.
  int64_t sliding_window = 0;
  // Is an index into Architecture::ropes, if the layer has rotary positions.
  std::optional<int> rope;
  // Multiplies the scores in place of 1 / sqrt(head_dim).
  std::optional<double> scale;
  // Unless it is 0, a score x becomes softcap * tanh(x / softcap).
  double softcap = 0;
  // Applies to the attention weights.
  double dropout = 0;
  bool qkv_bias = false;
  bool out_bias = false;
  // Is true if a single projection gives the query, key and value of each head
  // in turn, and not all queries first.
  bool interleaved_heads = false;
  // Is true if each head's query is followed by a gate, whose sigmoid
  // multiplies that head's output.
  bool output_gate = false;
  // Is true if `q_norm` and `k_norm` take all heads as one vector.
  bool norms_span_heads = false;

  // Names three projections, or one that gives the query, key and value.
  std::vector<std::string> qkv_proj;
  // These norm each head before its rotation. They are empty if there are none.
  std::string q_norm, k_norm;
  std::string o_proj;
};

// The linear attention of Qwen3.5. kernels/linear_attention.h has the formulas.
struct GatedDeltaNetSpec {
  int64_t key_width() const { return num_key_heads * key_head_dim; }
  int64_t value_width() const { return num_value_heads * value_head_dim; }
  // The queries, keys and values pass through the convolution.
  int64_t conv_width() const { return 2 * key_width() + value_width(); }
  std::vector<Projection> Projections(int64_t hidden_size) const;
  // A token reads the state twice and adds to it once.
  MixingFlops Flops() const {
    return {.per_token = 3 * 6.0 * key_head_dim * value_width()};
  }

  int64_t num_key_heads = 0;
  int64_t num_value_heads = 0;
  int64_t key_head_dim = 0;
  int64_t value_head_dim = 0;
  int64_t conv_kernel_dim = 0;
  // Follows the convolution.
  Activation activation = Activation::kSilu;
  // Precedes the names of its parts, and ends in a dot.
  std::string prefix;
};

// Computes down(activation(up(x))), or down(activation(gate(x)) * up(x)).
struct MlpSpec {
  bool gated() const { return !gate_proj.empty() || fused_gate; }
  std::vector<Projection> Projections(int64_t hidden_size) const;
  static MixingFlops Flops() { return {}; }

  int64_t intermediate_size = 0;
  Activation activation = Activation::kGelu;
  bool bias = false;
  // Is true if `up_proj` gives the gate, and then the up values.
  bool fused_gate = false;

  // Is empty if the gate is fused, or there is none.
  std::string gate_proj;
  std::string up_proj;
  std::string down_proj;
};

// A mixture of experts. A router gives each token a probability for each
// expert, and the result is the weighted sum of the likeliest experts, which
// are gated MLPs.
struct MoeSpec {
  static constexpr char kRouter[] = "mlp.gate";
  static constexpr char kExperts[] = "mlp.experts";
  static constexpr char kGateUpProj[] = "gate_up_proj";
  static constexpr char kDownProj[] = "down_proj";

  std::vector<Projection> Projections(int64_t hidden_size) const;
  static MixingFlops Flops() { return {}; }

  int64_t num_experts = 0;
  int64_t num_experts_per_tok = 0;
  int64_t intermediate_size = 0;
  Activation activation = Activation::kSilu;
  // Is true if the chosen experts' probabilities are divided by their sum.
  bool norm_topk_prob = true;
  // Unless it is 0, every token also passes through a gated MLP of this width,
  // whose weight is the sigmoid of one more output of the router.
  int64_t shared_expert_size = 0;
};

// Lists the kinds of sublayer.
using SublayerSpec =
    std::variant<AttentionSpec, GatedDeltaNetSpec, MlpSpec, MoeSpec>;

// With the layer's input x, and dropout on the result of each branch:
//   h = x + token_mixer_post_norm(token_mixer(token_mixer_norm(x)))
//   y = h + feed_forward_post_norm(feed_forward(feed_forward_norm(h)))
// A norm whose name is empty is left out.
struct LayerSpec {
  std::string token_mixer_norm;
  SublayerSpec token_mixer;
  std::string feed_forward_norm;
  SublayerSpec feed_forward;
  // Is true if the feed-forward part reads x, and not h.
  bool parallel_residual = false;
  std::string token_mixer_post_norm;
  std::string feed_forward_post_norm;
};

}  // namespace traind

#endif  // WORKER_MODEL_CONFIG_LAYER_SPEC_H_
