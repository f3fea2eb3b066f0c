#include "worker/model/attention.h"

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
#include "worker/data/permutation.h"

namespace traind {
namespace {

kernels::AttentionCall KernelCall(const Attention& attention,
                                  const Pass& pass) {
  return {.cu_seqlens = pass.cu_seqlens.data(),
          .segments = std::ssize(pass.cu_seqlens) - 1,
          .head_dim = attention.output.size(2),
          .window = attention.window,
          .query = HeadsOf(attention.input.query),
          .key = HeadsOf(attention.input.key),
          .value = HeadsOf(attention.input.value),
          .output = HeadsOf(attention.output),
          .logsumexp = FloatsOf(attention.logsumexp),
          .dropout = attention.dropout};
}

// LibTorch's variable-length FlashAttention-2.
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

  Flash(const Attention& attention, const Pass& pass)
      : attention_(attention), pass_(pass) {
    for (size_t i = 1; i < pass.cu_seqlens.size(); ++i)
      longest_ =
          std::max(longest_, pass.cu_seqlens[i] - pass.cu_seqlens[i - 1]);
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
      generator.set_current_seed(CombineKeys(pass_.seed, dropout.site));
    }
    const auto [output, logsumexp, state, spare, debug_mask] =
        at::_flash_attention_forward(
            query, key, value, pass_.device_cu_seqlens, pass_.device_cu_seqlens,
            longest_, longest_, dropout.rate,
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
            attention_.logsumexp, pass_.device_cu_seqlens,
            pass_.device_cu_seqlens, longest_, longest_,
            attention_.dropout.rate, /*is_causal=*/true, state, spare,
            /*scale=*/std::nullopt, left_, right_);
    grad_input.query.copy_(grad_query);
    grad_input.key.copy_(grad_key);
    grad_input.value.copy_(grad_value);
  }

 private:
  const Attention& attention_;
  const Pass& pass_;
  int64_t longest_ = 0;
  std::optional<int64_t> left_, right_;
};

// One segment's attention from its whole matrix of weights, for any device.
class Plain {
 public:
  Plain(const Attention& attention, const Pass& pass, size_t segment)
      : attention_(attention),
        pass_(pass),
        begin_(pass.cu_seqlens[segment]),
        end_(pass.cu_seqlens[segment + 1]),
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
  // As [heads, tokens, head width].
  at::Tensor Cut(const at::Tensor& tensor) const {
    return tensor.slice(0, begin_, end_).transpose(0, 1);
  }

  at::Tensor Dropped(at::Tensor values) const {
    pass_.Drop(attention_.dropout, values, begin_);
    return values;
  }

  at::Tensor DroppedWeights() const {
    return Dropped(weights_.clone()).to(value_.scalar_type());
  }

  const Attention& attention_;
  const Pass& pass_;
  int64_t begin_, end_, group_;
  double scale_;
  at::Tensor query_, key_, value_, weights_;
};

}  // namespace

void Attention::Forward(const Pass& pass) const {
  if (const kernels::cpu::Threads* threads = pass.device.host_threads()) {
    return kernels::cpu::Attend(KernelCall(*this, pass), *threads);
  }
  if (Flash::Takes(input.query)) return Flash(*this, pass).Forward();
  for (size_t segment = 0; segment + 1 < pass.cu_seqlens.size(); ++segment)
    Plain(*this, pass, segment).Forward();
}

void Attention::Backward(const Pass& pass, const at::Tensor& grad_output,
                         const QueryKeyValue& grad_input) const {
  if (const kernels::cpu::Threads* threads = pass.device.host_threads()) {
    return kernels::cpu::AttendBackward(
        {KernelCall(*this, pass), HeadsOf(grad_output),
         HeadsOf(grad_input.query), HeadsOf(grad_input.key),
         HeadsOf(grad_input.value), FloatsOf(pass.work.attention_scratch)},
        *threads);
  }
  if (Flash::Takes(input.query))
    return Flash(*this, pass).Backward(grad_output, grad_input);
  for (size_t segment = 0; segment + 1 < pass.cu_seqlens.size(); ++segment) {
    Plain(*this, pass, segment).Backward(grad_output, grad_input);
  }
}

}  // namespace traind
