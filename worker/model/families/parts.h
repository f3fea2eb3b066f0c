// What several families have in common.
#ifndef WORKER_MODEL_FAMILIES_PARTS_H_
#define WORKER_MODEL_FAMILIES_PARTS_H_

#include <cstdint>

#include "worker/model/architecture.h"
#include "worker/model/config_reader.h"

namespace traind {

// 0 is what follows from the other sizes.
struct LlamaDefaults {
  int64_t vocab_size = 32000;
  int64_t intermediate_size = 11008;
  int64_t num_key_value_heads = 0;
  int64_t head_dim = 0;
  int64_t max_position_embeddings = 2048;
};

// Llama's keys and names, without biases or windows.
Architecture DescribeLikeLlama(ConfigReader& config,
                               const LlamaDefaults& defaults);

// Sets the rotary positions of a model whose sizes are known. `theta` serves if
// the rotary options have none. Without `share`, whole heads are turned.
void ReadRotary(ConfigReader& config, double theta, std::optional<double> share,
                Architecture& model);

// `sliding_window`, whose null is no window.
int64_t ReadWindow(ConfigReader& config);

}  // namespace traind

#endif  // WORKER_MODEL_FAMILIES_PARTS_H_
