#ifndef WORKER_MODEL_KEY_VALUE_CACHE_H_
#define WORKER_MODEL_KEY_VALUE_CACHE_H_

#include <ATen/core/Tensor.h>
#include <cstdint>
#include <vector>

#include "worker/model/attention.h"

namespace traind {

// The keys and values of one sequence so far. Its first pass may have any
// number of tokens, and each later one has one.
class KeyValueCache {
 public:
  int64_t tokens() const { return tokens_; }

  // In place of the attention's own Forward.
  void Attend(int layer, const Attention& attention, const Pass& pass);
  // After all layers of a pass.
  void Advance(int64_t tokens) { tokens_ += tokens; }

 private:
  // Each is [2, heads, room for tokens, head width].
  std::vector<at::Tensor> layers_;
  int64_t tokens_ = 0;
};

}  // namespace traind

#endif  // WORKER_MODEL_KEY_VALUE_CACHE_H_
