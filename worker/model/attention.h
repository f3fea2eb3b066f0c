#ifndef WORKER_MODEL_ATTENTION_H_
#define WORKER_MODEL_ATTENTION_H_

#include <ATen/core/Tensor.h>
#include <array>
#include <cstdint>
#include "kernels/dropout.h"
#include "worker/model/pass.h"

namespace traind {

// Each is [tokens, heads, head width] with a last stride of 1. Key and value
// may have fewer heads, which groups of consecutive query heads then share.
struct QueryKeyValue {
  at::Tensor query, key, value;
};

// Whether LibTorch's flash attention serves such heads. The memory plan asks
// too, as the plain form takes far more memory.
constexpr bool FlashAttentionTakes(at::ScalarType type, int64_t head_dim) {
  return type == at::kBFloat16 && head_dim % 8 == 0 && head_dim <= 256;
}

// Causal attention within each segment of a pass; no mask over the whole
// sequence ever exists. A CPU runs traind's kernel. A GPU runs LibTorch's flash
// attention where that takes the shape and the type, and else plain products.
struct Attention {
  void Forward(const Pass& pass) const;
  void Backward(const Pass& pass, const at::Tensor& grad_output,
                const QueryKeyValue& grad_input) const;

  QueryKeyValue input;
  // As in kernels::AttentionCall.
  int64_t window;
  kernels::DropoutCall dropout;
  // Forward writes these, and Backward reads them. The output is contiguous,
  // with the query's shape.
  at::Tensor output, logsumexp;
  // What flash attention keeps for its dropout.
  std::array<at::Tensor, 2>& flash_state;
};

}  // namespace traind

#endif  // WORKER_MODEL_ATTENTION_H_
