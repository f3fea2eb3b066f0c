#ifndef WORKER_MODEL_GENERATION_CACHE_H_
#define WORKER_MODEL_GENERATION_CACHE_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

namespace traind {

// What the model remembers of one sequence while it generates. The first pass
// with a cache may have any number of tokens, and each later pass has one.
struct GenerationCache {
  // Is the length of the sequence before the current pass.
  int64_t tokens = 0;
  // Holds that sequence.
  std::vector<int32_t> ids;
  // Holds one tensor for each layer, whose token mixer decides what is in it.
  // It is undefined at first.
  std::vector<at::Tensor> layers;
};

}  // namespace traind

#endif  // WORKER_MODEL_GENERATION_CACHE_H_
