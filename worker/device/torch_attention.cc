// Implements Device::Attend with LibTorch's operators. It takes flash attention
// where that serves the shape and the type, and plain products elsewhere.

#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/_softmax_backward_data.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>
#include <algorithm>
#include <limits>
#include <mutex>
#include <optional>
#include <utility>

#include "worker/device/device.h"

namespace traind {
namespace {

// Calls LibTorch's variable-length FlashAttention-2.
class Flash {
 public:
  static bool Takes(const Attention& attention) {
    const at::Tensor& query = attention.input.query;
    // Only CUDA has it, unless a test stands in.
    static const c10::OperatorHandle forward =
        c10::Dispatcher::singleton().findSchemaOrThrow(
            "aten::_flash_attention_forward", "");
    return forward.hasKernelForDispatchKey(
               query.options().computeDispatchKey()) &&
           FlashAttentionTakes(query.scalar_type(), query.size(2),
                               attention.softcap > 0);
  }

  explicit Flash(const Attention& attention) : attention_(attention) {
    for (size_t i = 1; i < attention.cu_seqlens.size(); ++i)
      longest_ = std::max(
          longest_, attention.cu_seqlens[i] - attention.cu_seqlens[i - 1]);
    if (attention.window > 0 && attention.window < longest_) {
      left_ = attention.window - 1;
      right_ = 0;
    }
  }

  void Forward() const {
    const auto& [query, key, value] = attention_.input;
    const kernels::DropoutCall& dropout = attention_.dropout;
    if (dropout.rate > 0) {
      // It draws its own masks, which a recomputed layer must draw again.
      at::Generator generator =
          at::globalContext().defaultGenerator(query.device());
      const std::lock_guard lock(generator.mutex());
      generator.set_current_seed(attention_.flash_seed);
    }
    const auto [output, logsumexp, state, spare, debug_mask] =
        at::_flash_attention_forward(
            query, key, value, attention_.device_cu_seqlens,
            attention_.device_cu_seqlens, longest_, longest_, dropout.rate,
            /*is_causal=*/true, /*return_debug_mask=*/false, attention_.scale,
            left_, right_);
    attention_.output.copy_(output);
    attention_.logsumexp.copy_(logsumexp);
    attention_.flash_state = {state, spare};
  }

  void Backward(const at::Tensor& grad_output,
                const QueryKeyValue& grad_input) const {
    const auto& [query, key, value] = attention_.input;
    const auto& [state, spare] = attention_.flash_state;
    const auto [grad_query, grad_key, grad_value] =
        at::_flash_attention_backward(
            grad_output, query, key, value, attention_.output,
            attention_.logsumexp, attention_.device_cu_seqlens,
            attention_.device_cu_seqlens, longest_, longest_,
            attention_.dropout.rate, /*is_causal=*/true, state, spare,
            attention_.scale, left_, right_);
    grad_input.query.copy_(grad_query);
    grad_input.key.copy_(grad_key);
    grad_input.value.copy_(grad_value);
  }

 private:
  const Attention& attention_;
  int64_t longest_ = 0;
  std::optional<int64_t> left_, right_;
};

// Computes one segment's attention from its matrix of weights. It takes a block
// of queries at a time, so the memory grows only with the segment's length.
class Plain {
 public:
  Plain(Device& device, const Attention& attention, size_t segment)
      : device_(device),
        attention_(attention),
        begin_(attention.cu_seqlens[segment]),
        length_(attention.cu_seqlens[segment + 1] - begin_),
        group_(attention.input.query.size(1) / attention.input.key.size(1)),
        query_(Cut(attention.input.query)),
        key_(Cut(attention.input.key).repeat_interleave(group_, 0)),
        value_(Cut(attention.input.value).repeat_interleave(group_, 0)) {}

  void Forward() {
    while (NextBlock()) {
      Queries(Cut(attention_.output))
          .copy_(Dropped(Softmax(Scores()))
                     .to(value_.scalar_type())
                     .matmul(Keys(value_)));
    }
  }

  // With the weights P = softmax(S) and the scores S = cap(scale Q K^T):
  //   dP = dropout(dO V^T), dS = P * (dP - rowsum(dP * P)) * cap' * scale,
  //   dQ = dS K, dK = dS^T Q, dV = dropout(P)^T dO.
  void Backward(const at::Tensor& grad_output,
                const QueryKeyValue& grad_input) {
    const at::ScalarType type = query_.scalar_type();
    const at::Tensor grad_key =
        at::zeros(key_.sizes(), key_.options().dtype(at::kFloat));
    const at::Tensor grad_value = grad_key.clone();
    while (NextBlock()) {
      const at::Tensor gradient = Queries(Cut(grad_output));
      at::Tensor scores = Scores();
      const double cap = attention_.softcap;
      const at::Tensor slopes =
          cap > 0 ? scores.div(cap).square_().neg_().add_(1) : at::Tensor();
      const at::Tensor weights = Softmax(std::exchange(scores, {}));
      at::Tensor grad_scores = at::_softmax_backward_data(
          Dropped(gradient.matmul(Keys(value_).mT()).to(at::kFloat)), weights,
          -1, at::kFloat);
      if (cap > 0) grad_scores.mul_(slopes);
      grad_scores = grad_scores.mul_(attention_.scale).to(type);
      Queries(Cut(grad_input.query)).copy_(grad_scores.matmul(Keys(key_)));
      Keys(grad_key).add_(grad_scores.mT().matmul(Queries(query_)));
      Keys(grad_value).add_(Dropped(weights).to(type).mT().matmul(gradient));
    }
    Cut(grad_input.key).copy_(grad_key.unflatten(0, {-1, group_}).sum(1));
    Cut(grad_input.value).copy_(grad_value.unflatten(0, {-1, group_}).sum(1));
  }

 private:
  // Returns the segment's part of a tensor, as [heads, tokens, head_dim].
  at::Tensor Cut(const at::Tensor& tensor) const {
    return tensor.narrow(0, begin_, length_).transpose(0, 1);
  }

  bool NextBlock() {
    first_query_ = end_;
    end_ = std::min(length_, end_ + kPlainAttentionQueries);
    // Dropout's masks count the keys from the segment's start.
    if (attention_.window > 0 && attention_.dropout.rate == 0)
      first_key_ = std::max<int64_t>(0, first_query_ + 1 - attention_.window);
    return first_query_ < end_;
  }

  // These return the block's part of a result of Cut.
  at::Tensor Queries(const at::Tensor& all) const {
    return all.slice(1, first_query_, end_);
  }
  at::Tensor Keys(const at::Tensor& all) const {
    return all.slice(1, first_key_, end_);
  }

  at::Tensor Scores() const {
    return SoftCapInPlace(Queries(query_)
                              .matmul(Keys(key_).mT())
                              .to(at::kFloat)
                              .mul_(attention_.scale),
                          attention_.softcap);
  }

  // It overwrites the scores.
  at::Tensor Softmax(const at::Tensor& scores) const {
    const int64_t diagonal = first_query_ - first_key_;
    const at::Tensor seen =
        at::ones(scores.sizes().slice(1), query_.options().dtype(at::kBool))
            .tril_(diagonal);
    if (attention_.window > 0) seen.triu_(diagonal + 1 - attention_.window);
    return scores
        .masked_fill_(seen.logical_not(),
                      -std::numeric_limits<float>::infinity())
        .softmax(-1);
  }

  at::Tensor Dropped(at::Tensor values) const {
    device_.ApplyDropout(attention_.dropout, values, begin_ + first_query_);
    return values;
  }

  Device& device_;
  const Attention& attention_;
  int64_t begin_, length_, group_;
  at::Tensor query_, key_, value_;
  // The block's queries and keys both stop at `end_`. All three count from the
  // segment's start.
  int64_t first_query_ = 0, first_key_ = 0, end_ = 0;
};

}  // namespace

void Device::Attend(const Attention& attention) {
  if (Flash::Takes(attention)) return Flash(attention).Forward();
  for (size_t i = 0; i + 1 < attention.cu_seqlens.size(); ++i)
    Plain(*this, attention, i).Forward();
}

void Device::AttendBackward(const Attention& attention,
                            const AttentionGradients& gradients) {
  const auto& [grad_output, grad_input, scratch] = gradients;
  if (Flash::Takes(attention))
    return Flash(attention).Backward(grad_output, grad_input);
  for (size_t i = 0; i + 1 < attention.cu_seqlens.size(); ++i)
    Plain(*this, attention, i).Backward(grad_output, grad_input);
}

}  // namespace traind
