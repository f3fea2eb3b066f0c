#ifndef WORKER_MODEL_CONFIG_ARCHITECTURE_H_
#define WORKER_MODEL_CONFIG_ARCHITECTURE_H_

#include <array>
#include <cmath>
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

// Says how files may spell a part of the parameters' names. The part is a
// name's start, unless it begins with a dot.
struct Renaming {
  std::string stored, ours;
  // Is true if an export is spelt so too.
  bool exported = false;
};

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

  // The first that fits a name applies.
  std::vector<Renaming> renamings;
  // Lists the starts of the tensors that are no part of the text model. They
  // are not trained, and an export copies them.
  std::vector<std::string> other_parts;
  // These name the gate, up and down projections in files that store each
  // expert apart.
  std::array<std::string, 3> expert_parts = {"gate_proj", "up_proj",
                                             "down_proj"};
  // Is true if Transformers 4 had a module for each expert. An export then
  // stores each apart, and PEFT counts the experts and the router as linear
  // layers.
  bool experts_were_modules = true;
};

// Describes rotary position embeddings.
struct Rope {
  // Holds the radians by which each position rotates each pair of a head. There
  // may be fewer than a head has pairs.
  std::vector<float> inv_freq;
  // Multiplies the sines and cosines.
  double scale = 1;
  // Unless `short_context` is 0, a longer sequence takes `long_inv_freq`
  // instead.
  int64_t short_context = 0;
  std::vector<float> long_inv_freq;
  // Multiplies each query by 1 + query_growth * ln(1 + floor(position /
  // query_period)).
  double query_growth = 0;
  int64_t query_period = 1;
};

// An adapter adds scale * B A to some of the weights, where A has `rank` rows.
struct Lora {
  double scale() const { return alpha / (use_rslora ? std::sqrt(rank) : rank); }
  // Returns the scale of a projection's adapter, whose alpha grows with its
  // rank.
  double ScaleOf(const Projection& projection) const {
    return scale() * (use_rslora ? std::sqrt(RankOf(projection) / rank) : 1);
  }
  // Returns the rank of a projection's adapter, or of each expert's.
  int64_t RankOf(const Projection& projection) const {
    const bool doubled =
        doubles_gate_up && projection.role == Projection::Role::kExpertsUp;
    return doubled ? 2 * rank : rank;
  }
  // Returns PEFT's name for the matrix 'A' or 'B' of a projection's adapter.
  std::string TensorName(const Projection& projection, char matrix) const;

  int64_t rank = 0;
  double alpha = 0;
  double dropout = 0;
  // Holds the full names of the adapted projections.
  std::set<std::string> modules;
  // These list the tokens whose rows of the embeddings, and of the head, the
  // adapter replaces. A tied head shares the first, and the second is empty.
  std::vector<int32_t> embedding_rows, head_rows;
  // Is true if the experts' `gate_up_proj` has twice the rank and alpha.
  // PEFT gives it that when it stands for two linear layers.
  bool doubles_gate_up = false;
  bool use_rslora = false;
  // Holds the full names of the modules of which the adapter has a trained
  // copy. None lies inside another, and the head's is kHeadModule.
  std::set<std::string> modules_to_save;
};

inline constexpr char kAdapterPrefix[] = "base_model.model.";

// Returns PEFT's name for the rows that replace some of a module's.
inline std::string TokenRowsTensorName(const std::string& module) {
  return kAdapterPrefix + module + ".token_adapter.trainable_tokens_delta";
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
  std::vector<Projection> AllProjections() const;
  // Returns the full names of the projections that can be kept in 4 bits.
  std::set<std::string> Quantizable() const;
  bool IsQuantized(const std::string& module) const {
    return quantization && quantization->modules.contains(module);
  }
  // Returns an entry for each table that has rows in the adapter.
  std::vector<TokenRows> AdaptedRows() const;
  // Takes the full name of a parameter or a module, and returns true if the
  // adapter has a copy of it.
  bool Saves(std::string name) const;
  bool SavesEmbedding() const { return Saves(names.Embedding()); }
  bool SavesHead() const { return Saves(kHeadModule); }
  // Returns PEFT's name for such a copy of a parameter.
  std::string SavedTensorName(const std::string& parameter) const;
  // Returns true if any of the embeddings of tokens or positions are trained.
  bool TrainsEmbeddings() const;
  // Counts the weights of the tables and the projections, which are nearly all.
  // The result cannot overflow.
  double CountMatrixWeights() const;
  bool HasExperts() const;
  // Returns true if two sequences with the same start may compute it once. A
  // recurrent state, a router's balance or a rope that follows the length would
  // need each sequence whole.
  bool CanSharePrompts() const;
  // Sets the rate of every dropout but the adapter's.
  void SetDropout(double rate);

  int64_t vocab_size = 0;
  int64_t hidden_size = 0;
  int64_t max_position_embeddings = 0;
  std::vector<LayerSpec> layers;

  NormKind norm = NormKind::kLayerNorm;
  double norm_eps = 0;
  // Is added to a norm's weight before that multiplies.
  double norm_weight_offset = 0;
  std::vector<Rope> ropes;
  // These multiply the embeddings, the result of each sublayer, and the logits.
  double embedding_scale = 1;
  double residual_scale = 1;
  double logit_scale = 1;
  // Is true if the embeddings' own module applies `embedding_scale`, which it
  // first rounds to the type of the weights.
  bool rounds_embedding_scale = false;
  // Unless it is 0, a scaled logit x becomes logit_softcap * tanh(x /
  // logit_softcap).
  double logit_softcap = 0;
  // Is the weight of the experts' balancing loss.
  double router_aux_loss_coef = 0;
  // Is true for the text model inside a multimodal one, whose keys are under
  // `text_config`.
  bool multimodal = false;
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
