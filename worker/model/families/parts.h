// Holds what several families have in common.
#ifndef WORKER_MODEL_FAMILIES_PARTS_H_
#define WORKER_MODEL_FAMILIES_PARTS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "worker/model/config/architecture.h"
#include "worker/model/config/config_reader.h"

namespace traind {

// A size of 0 stands for the one that follows from the other sizes.
struct LlamaDefaults {
  int64_t vocab_size = 32000;
  int64_t hidden_size = 4096;
  int64_t intermediate_size = 11008;
  int64_t num_hidden_layers = 32;
  int64_t num_attention_heads = 32;
  int64_t num_key_value_heads = 0;
  int64_t head_dim = 0;
  int64_t max_position_embeddings = 2048;
  double rms_norm_eps = 1e-6;
  bool tie_word_embeddings = false;
  std::optional<int64_t> pad_token_id;
  // Without a `rope_theta`, the family reads its rotary options itself.
  std::optional<double> rope_theta = 10000;
  const char* activation_key = "hidden_act";
  const char* activation = "silu";
};

// Reads a model with Llama's keys and module names, without biases or windows.
// Its layers rotate by the first of the model's ropes.
Architecture DescribeLikeLlama(ConfigReader& config,
                               const LlamaDefaults& defaults);

// Takes a layer whose token mixer is attention.
inline AttentionSpec& AttentionOf(LayerSpec& layer) {
  return std::get<AttentionSpec>(layer.token_mixer);
}

// These take a model from DescribeLikeLlama. They read `attention_bias` and
// `mlp_bias`, and add `q_norm` and `k_norm`.
void ReadAttentionBias(ConfigReader& config, Architecture& model);
void ReadMlpBias(ConfigReader& config, Architecture& model);
void AddQkNorms(Architecture& model);

// Reads `sliding_window`, and returns 0 if that is null.
int64_t ReadWindow(ConfigReader& config, int64_t fallback = 4096);

// Returns for each layer whether `layer_types` calls it `other`, and not
// full_attention. Without that key, it returns `is_other` of the layer's
// number, which counts from 1.
std::vector<bool> ReadLayerTypes(ConfigReader& config,
                                 const Architecture& model,
                                 const std::string& other,
                                 absl::FunctionRef<bool(int64_t)> is_other);

// Gives `window` to the layers of the type sliding_attention, and returns which
// those are. `slides` is as for ReadLayerTypes.
std::vector<bool> ReadWindows(ConfigReader& config, int64_t window,
                              absl::FunctionRef<bool(int64_t)> slides,
                              Architecture& model);

// The sizes that a family's config has without their keys.
struct MoeDefaults {
  int64_t num_experts;
  int64_t num_experts_per_tok;
  int64_t intermediate_size;
};

// Reads the experts of a model from DescribeLikeLlama, whose width is under
// `size_key`. The caller gives them to the layers.
MoeSpec ReadExperts(ConfigReader& config, const MoeDefaults& defaults,
                    const std::string& size_key, Architecture& model);

// Reads the text model inside a multimodal one, which `describe` gets from
// `text_config`. `tied` serves if the outer config does not say whether the
// head is, and without it the text model's config decides.
Architecture DescribeTextModel(ConfigReader& config,
                               Architecture (*describe)(ConfigReader&),
                               std::optional<bool> tied);
// Adds the names under which Gemma 3 and Mistral 3 store their tensors.
void StoreAsLlava(ModuleNames& names);

}  // namespace traind

#endif  // WORKER_MODEL_FAMILIES_PARTS_H_
