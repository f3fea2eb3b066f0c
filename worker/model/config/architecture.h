#ifndef WORKER_MODEL_CONFIG_ARCHITECTURE_H_
#define WORKER_MODEL_CONFIG_ARCHITECTURE_H_

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "kernels/four_bit.h"
#include "worker/model/config/layer_spec.h"

namespace traind {

enum class NormKind { kLayerNorm, kRmsNorm };

// Transformers 5 gives every family's head this name, whatever the files say.
inline constexpr char kHeadModule[] = "lm_head";

// Transformers' names for the modules outside the layers, without ".weight".
struct ModuleNames {
  // Returns what precedes the names in a LayerSpec.
  std::string LayerPrefix(int64_t layer) const {
    return body + layers + std::to_string(layer) + ".";
  }

  std::string Embedding() const { return body + token_embedding; }

  // Precedes every name but the head's. Some checkpoints leave it out.
  std::string body;
  std::string token_embedding;
  // Is empty if the model has rotary positions.
  std::string position_embedding;
  std::string final_norm;
  std::string head = kHeadModule;
  std::string layers;
};

// An adapter adds scale * B A to some of the weights, where A has `rank` rows.
struct Lora {
  double scale() const { return alpha / rank; }

  int64_t rank = 0;
  double alpha = 0;
  double dropout = 0;
  // Holds the full names of the adapted projections.
  std::set<std::string> modules;
  // These list the tokens whose rows of the embeddings, and of the head, the
  // adapter replaces. A tied head shares the first, and the second is empty.
  std::vector<int32_t> embedding_rows, head_rows;
};

// Returns PEFT's name for a module's matrix 'A' or 'B'.
inline std::string AdapterTensorName(const std::string& module, char matrix) {
  return "base_model.model." + module + ".lora_" + matrix + ".weight";
}

// Returns PEFT's name for the rows that replace some of a module's.
inline std::string TokenRowsTensorName(const std::string& module) {
  return "base_model.model." + module + ".token_adapter.trainable_tokens_delta";
}

// Describes the rows of one table that an adapter replaces.
struct TokenRows {
  // These name the table's module as PEFT does, and the table as a parameter.
  std::string module, table;
  std::vector<int32_t> ids;
};

// Says which weights of a frozen base are kept in 4 bits.
struct Quantization {
  kernels::QuantType type = kernels::QuantType::kNf4;
  // Holds the full names of the projections.
  std::set<std::string> modules;
};

// Describes a decoder-only model, as far as the families differ.
struct Architecture {
  int64_t num_hidden_layers() const { return layers.size(); }
  // Returns the projections of a layer, with their full names.
  std::vector<Projection> ProjectionsOf(int64_t layer) const;
  // Returns the full names of all layers' projections.
  std::set<std::string> AllLinear() const;
  bool IsQuantized(const std::string& module) const {
    return quantization && quantization->modules.contains(module);
  }
  // Returns an entry for each table that has rows in the adapter.
  std::vector<TokenRows> AdaptedRows() const;
  bool TrainsEmbeddings() const {
    return !frozen || !lora.embedding_rows.empty();
  }
  // Sets the rate of every dropout but the adapter's.
  void SetDropout(double rate);

  int64_t vocab_size = 0;
  int64_t hidden_size = 0;
  int64_t max_position_embeddings = 0;
  std::vector<LayerSpec> layers;

  NormKind norm = NormKind::kLayerNorm;
  double norm_eps = 0;
  // Holds the radians by which each position rotates each pair of a head. There
  // may be fewer than a head has pairs, and none with learned positions.
  std::vector<float> inv_freq;
  // Multiplies the rotation's sines and cosines.
  double rotary_scale = 1;
  bool tied_head = false;
  // Is true if the layers' weights are stored [in, out], as in GPT-2's Conv1D.
  bool weights_in_by_out = false;
  // Looking this token up gives its embedding no gradient.
  std::optional<int64_t> padding_token;

  double embedding_dropout = 0;
  double residual_dropout = 0;

  // These are the standard deviations of fresh weights. The second is for the
  // projections that write to the residual stream.
  double init_std = 0;
  double residual_init_std = 0;

  ModuleNames names;

  // Is true if only the adapter is trained.
  bool frozen = false;
  // Has no modules if there is no adapter.
  Lora lora;
  // It needs `frozen`.
  std::optional<Quantization> quantization;
};

}  // namespace traind

#endif  // WORKER_MODEL_CONFIG_ARCHITECTURE_H_
