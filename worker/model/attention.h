#ifndef WORKER_MODEL_ATTENTION_H_
#define WORKER_MODEL_ATTENTION_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <vector>

#include "worker/model/layers.h"

namespace traind {

// Each is [tokens, heads, head width] with a last stride of 1. Key and value
// may have fewer heads, which groups of consecutive query heads then share.
struct QueryKeyValue {
  at::Tensor query, key, value;
};

// Causal attention within each segment of a flat sequence. It keeps what
// Backward needs; no mask over the whole sequence ever exists.
class Attention {
 public:
  // `offsets` are as in TokenBatch, and must outlive this.
  Attention(QueryKeyValue input, std::span<const int64_t> offsets,
            Dropout dropout);

  // Contiguous, with the query's shape.
  const at::Tensor& output() const { return output_; }
  QueryKeyValue Backward(const at::Tensor& gradient) const;

 private:
  // A segment's tokens, as [1, heads, tokens, head width].
  at::Tensor Cut(const at::Tensor& tensor, size_t segment) const;
  QueryKeyValue Cut(const QueryKeyValue& tensors, size_t segment) const;
  // LibTorch's fused kernel for this layout is for the CPU, without dropout.
  bool Fused() const { return output_.is_cpu() && dropout_.rate == 0; }

  QueryKeyValue input_;
  std::span<const int64_t> offsets_;
  Dropout dropout_;
  at::Tensor output_;
  std::vector<at::Tensor> log_sums_;
};

}  // namespace traind

#endif  // WORKER_MODEL_ATTENTION_H_
