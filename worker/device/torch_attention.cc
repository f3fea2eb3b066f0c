// Implements Device::Attend with LibTorch's operators. It takes flash attention
// where that serves the shape and the type, and plain products elsewhere.

#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/_softmax_backward_data.h>
#include <ATen/ops/ones.h>
#include <algorithm>
#include <cmath>
#include <limits>
#include <mutex>
#include <optional>

#include "worker/device/device.h"

namespace traind {
namespace {

// Calls LibTorch's variable-length FlashAttention-2.
class Flash {
 public:
  static bool Takes(const at::Tensor& query) {
    // Only CUDA has it, unless a test stands in.
    static const c10::OperatorHandle forward =
        c10::Dispatcher::singleton().findSchemaOrThrow(
            "aten::_flash_attention_forward", "");
    return forward.hasKernelForDispatchKey(
               query.options().computeDispatchKey()) &&
           FlashAttentionTakes(query.scalar_type(), query.size(2));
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
            /*is_causal=*/true, /*return_debug_mask=*/false,
            /*scale=*/std::nullopt, left_, right_);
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
            /*scale=*/std::nullopt, left_, right_);
    grad_input.query.copy_(grad_query);
    grad_input.key.copy_(grad_key);
    grad_input.value.copy_(grad_value);
  }

 private:
  const Attention& attention_;
  int64_t longest_ = 0;
  std::optional<int64_t> left_, right_;
};

// Computes one segment's attention from its whole matrix of weights.
class Plain {
 public:
  Plain(Device& device, const Attention& attention, size_t segment)
      : device_(device),
        attention_(attention),
        begin_(attention.cu_seqlens[segment]),
        end_(attention.cu_seqlens[segment + 1]),
        group_(attention.input.query.size(1) / attention.input.key.size(1)),
        scale_(1 / std::sqrt(attention.output.size(2))),
        query_(Cut(attention.input.query)),
        key_(Cut(attention.input.key).repeat_interleave(group_, 0)),
        value_(Cut(attention.input.value).repeat_interleave(group_, 0)) {
    const int64_t tokens = end_ - begin_;
    const at::Tensor seen =
        at::ones({tokens, tokens}, query_.options().dtype(at::kBool)).tril_();
    if (attention.window > 0) seen.triu_(1 - attention.window);
    weights_ = query_.matmul(key_.mT())
                   .to(at::kFloat)
                   .mul_(scale_)
                   .masked_fill_(seen.logical_not(),
                                 -std::numeric_limits<float>::infinity())
                   .softmax(-1);
  }

  void Forward() const {
    Cut(attention_.output).copy_(DroppedWeights().matmul(value_));
  }

  // With the weights P = softmax(S) and the scores S = scale Q K^T:
  //   dP = dropout(dO V^T), dS = P * (dP - rowsum(dP * P)),
  //   dQ = scale dS K, dK = scale dS^T Q, dV = dropout(P)^T dO.
  void Backward(const at::Tensor& grad_output,
                const QueryKeyValue& grad_input) const {
    const at::Tensor gradient = Cut(grad_output);
    const at::Tensor grad_weights =
        Dropped(gradient.matmul(value_.mT()).to(at::kFloat));
    const at::Tensor grad_scores =
        at::_softmax_backward_data(grad_weights, weights_, -1, at::kFloat)
            .mul_(scale_)
            .to(query_.scalar_type());
    const auto sum_groups = [&](const at::Tensor& heads) {
      return heads.unflatten(0, {-1, group_}).sum(1);
    };
    Cut(grad_input.query).copy_(grad_scores.matmul(key_));
    Cut(grad_input.key).copy_(sum_groups(grad_scores.mT().matmul(query_)));
    Cut(grad_input.value)
        .copy_(sum_groups(DroppedWeights().mT().matmul(gradient)));
  }

 private:
  // Returns the segment's part of a tensor, as [heads, tokens, head_dim].
  at::Tensor Cut(const at::Tensor& tensor) const {
    return tensor.slice(0, begin_, end_).transpose(0, 1);
  }

  at::Tensor Dropped(at::Tensor values) const {
    device_.ApplyDropout(attention_.dropout, values, begin_);
    return values;
  }

  at::Tensor DroppedWeights() const {
    return Dropped(weights_.clone()).to(value_.scalar_type());
  }

  Device& device_;
  const Attention& attention_;
  int64_t begin_, end_, group_;
  double scale_;
  at::Tensor query_, key_, value_, weights_;
};

}  // namespace

void Device::Attend(const Attention& attention) {
  if (Flash::Takes(attention.input.query)) return Flash(attention).Forward();
  for (size_t i = 0; i + 1 < attention.cu_seqlens.size(); ++i)
    Plain(*this, attention, i).Forward();
}

void Device::AttendBackward(const Attention& attention,
                            const AttentionGradients& gradients) {
  const auto& [grad_output, grad_input, scratch] = gradients;
  if (Flash::Takes(attention.input.query))
    return Flash(attention).Backward(grad_output, grad_input);
  for (size_t i = 0; i + 1 < attention.cu_seqlens.size(); ++i)
    Plain(*this, attention, i).Backward(grad_output, grad_input);
}

}  // namespace traind
