#include "worker/model/attention.h"

#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_backward.h>
#include <ATen/ops/_softmax_backward_data.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>

#include <cmath>
#include <limits>
#include <tuple>
#include <utility>

namespace traind {
namespace {

// The plain form of one segment's attention, for any device.
class PlainAttention {
 public:
  PlainAttention(const QueryKeyValue& input, const Dropout& dropout,
                 int64_t first_token)
      : group_(input.query.size(1) / input.key.size(1)),
        scale_(1 / std::sqrt(input.query.size(3))),
        query_(input.query),
        key_(input.key.repeat_interleave(group_, 1)),
        value_(input.value.repeat_interleave(group_, 1)),
        dropout_(dropout),
        first_token_(first_token) {
    const int64_t tokens = query_.size(2);
    const at::Tensor future =
        at::full({tokens, tokens}, -std::numeric_limits<float>::infinity(),
                 query_.device())
            .triu_(1);
    weights_ = query_.matmul(key_.mT())
                   .to(at::kFloat)
                   .mul_(scale_)
                   .add_(future)
                   .softmax(-1);
  }

  at::Tensor Output() const { return DroppedWeights().matmul(value_); }

  QueryKeyValue Backward(const at::Tensor& gradient) const {
    const at::Tensor of_weights =
        Dropped(gradient.matmul(value_.mT()).to(at::kFloat));
    const at::Tensor of_scores =
        at::_softmax_backward_data(of_weights, weights_, -1, at::kFloat)
            .mul_(scale_)
            .to(query_.scalar_type());
    const auto sum_groups = [&](const at::Tensor& heads) {
      return heads.unflatten(1, {-1, group_}).sum(2);
    };
    return {of_scores.matmul(key_), sum_groups(of_scores.mT().matmul(query_)),
            sum_groups(DroppedWeights().mT().matmul(gradient))};
  }

 private:
  at::Tensor Dropped(at::Tensor values) const {
    dropout_.Apply(values, first_token_);
    return values;
  }

  at::Tensor DroppedWeights() const {
    return Dropped(weights_.clone()).to(value_.scalar_type());
  }

  int64_t group_;
  double scale_;
  at::Tensor query_, key_, value_, weights_;
  const Dropout& dropout_;
  int64_t first_token_;
};

at::Tensor EmptyLike(const at::Tensor& tensor) {
  return at::empty(tensor.sizes(), tensor.options());
}

}  // namespace

Attention::Attention(QueryKeyValue input, std::span<const int64_t> offsets,
                     Dropout dropout)
    : input_(std::move(input)),
      offsets_(offsets),
      dropout_(std::move(dropout)),
      output_(EmptyLike(input_.query)) {
  for (size_t segment = 0; segment + 1 < offsets_.size(); ++segment) {
    const QueryKeyValue part = Cut(input_, segment);
    at::Tensor result;
    if (Fused()) {
      std::tie(result, log_sums_.emplace_back()) =
          at::_scaled_dot_product_flash_attention_for_cpu(
              part.query, part.key, part.value, 0, /*is_causal=*/true);
    } else {
      result = PlainAttention(part, dropout_, offsets_[segment]).Output();
    }
    Cut(output_, segment).copy_(result);
  }
}

QueryKeyValue Attention::Backward(const at::Tensor& gradient) const {
  QueryKeyValue result{EmptyLike(input_.query), EmptyLike(input_.key),
                       EmptyLike(input_.value)};
  for (size_t segment = 0; segment + 1 < offsets_.size(); ++segment) {
    const QueryKeyValue part = Cut(input_, segment);
    QueryKeyValue from;
    if (Fused()) {
      std::tie(from.query, from.key, from.value) =
          at::_scaled_dot_product_flash_attention_for_cpu_backward(
              Cut(gradient, segment), part.query, part.key, part.value,
              Cut(output_, segment), log_sums_[segment], 0, /*is_causal=*/true);
    } else {
      // Worked out again, as the weights are quadratic in the length.
      from = PlainAttention(part, dropout_, offsets_[segment])
                 .Backward(Cut(gradient, segment));
    }
    const QueryKeyValue to = Cut(result, segment);
    to.query.copy_(from.query);
    to.key.copy_(from.key);
    to.value.copy_(from.value);
  }
  return result;
}

at::Tensor Attention::Cut(const at::Tensor& tensor, size_t segment) const {
  return tensor.slice(0, offsets_[segment], offsets_[segment + 1])
      .transpose(0, 1)
      .unsqueeze(0);
}

QueryKeyValue Attention::Cut(const QueryKeyValue& tensors,
                             size_t segment) const {
  return {Cut(tensors.query, segment), Cut(tensors.key, segment),
          Cut(tensors.value, segment)};
}

}  // namespace traind
