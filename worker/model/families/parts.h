// Holds what several families have in common.
#ifndef WORKER_MODEL_FAMILIES_PARTS_H_
#define WORKER_MODEL_FAMILIES_PARTS_H_

#include <cstdint>

#include "worker/model/config/architecture.h"
#include "worker/model/config/config_reader.h"

namespace traind {

// A size of 0 stands for the one that follows from the other sizes.
struct LlamaDefaults {
  int64_t vocab_size = 32000;
  int64_t intermediate_size = 11008;
  int64_t num_key_value_heads = 0;
  int64_t head_dim = 0;
  int64_t max_position_embeddings = 2048;
};

// Reads a model with Llama's keys and module names, without biases or windows.
Architecture DescribeLikeLlama(ConfigReader& config,
                               const LlamaDefaults& defaults);

// Takes a layer whose token mixer is attention.
inline AttentionSpec& AttentionOf(LayerSpec& layer) {
  return std::get<AttentionSpec>(layer.token_mixer);
}

// Sets the rotary positions of a model whose `max_position_embeddings` is
// known. `theta` serves if the rotary options have none. `share` is the part of
// each head that is rotated, and without it the whole head is.
void ReadRotary(ConfigReader& config, double theta, std::optional<double> share,
                int64_t head_dim, Architecture& model);

// Reads `sliding_window`, and returns 0 if that is null.
int64_t ReadWindow(ConfigReader& config);

}  // namespace traind

#endif  // WORKER_MODEL_FAMILIES_PARTS_H_
