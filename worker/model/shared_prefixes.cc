#include "worker/model/shared_prefixes.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros_like.h>

#include "worker/device/memory.h"
#include "worker/device/tensor_views.h"

namespace traind {

SharedPrefixes::SharedPrefixes(const TokenBatch& batch,
                               const at::Tensor& dropout_keys) {
  std::vector<int64_t> sources, places;
  auto prefix = batch.prefixes.begin();
  for (int64_t segment = 0; segment + 1 < std::ssize(batch.cu_seqlens);
       ++segment) {
    for (; prefix != batch.prefixes.end() && prefix->segment == segment;
         ++prefix) {
      for (int64_t i = 0; i < prefix->count; ++i)
        sources.push_back(prefix->first + i);
    }
    for (int64_t i = batch.cu_seqlens[segment];
         i < batch.cu_seqlens[segment + 1]; ++i) {
      places.push_back(std::ssize(sources));
      sources.push_back(i);
    }
    cu_seqlens_.push_back(std::ssize(sources));
  }
  const auto upload = [&](const std::vector<int64_t>& values) {
    return Upload(at::tensor(values, at::kLong), dropout_keys.device());
  };
  sources_ = upload(sources);
  places_ = upload(places);
  device_cu_seqlens_ = upload(cu_seqlens_).to(at::kInt);
  dropout_keys_ = dropout_keys.index_select(0, sources_);
}

Attention SharedPrefixes::OfCopy(const Attention& attention) const {
  Attention copy = attention;
  for (at::Tensor* part :
       {&copy.input.query, &copy.input.key, &copy.input.value})
    *part = part->index_select(0, sources_);
  copy.cu_seqlens = cu_seqlens_;
  copy.device_cu_seqlens = device_cu_seqlens_;
  copy.dropout.token_keys =
      static_cast<const uint64_t*>(dropout_keys_.const_data_ptr());
  return copy;
}

at::Tensor SharedPrefixes::Attend(Device& device,
                                  const Attention& attention) const {
  Attention copy = OfCopy(attention);
  copy.output = at::empty_like(copy.input.query);
  copy.logsumexp =
      at::empty({copy.output.size(1), copy.output.size(0)}, device.place());
  device.Attend(copy);
  SelectRows(copy.output, places_, attention.output);
  return copy.logsumexp;
}

void SharedPrefixes::AttendBackward(Device& device, const Attention& attention,
                                    const at::Tensor& logsumexp,
                                    const AttentionGradients& gradients) const {
  Attention copy = OfCopy(attention);
  copy.output = attention.output.index_select(0, sources_);
  copy.logsumexp = logsumexp;
  // Nothing reads the outputs of a repeated prefix, so their gradient is zero.
  AttentionGradients own{
      .grad_output = at::zeros_like(copy.output)
                         .index_copy_(0, places_, gradients.grad_output),
      .grad_input = {at::empty_like(copy.input.query),
                     at::empty_like(copy.input.key),
                     at::empty_like(copy.input.value)}};
  if (gradients.scratch.defined())
    own.scratch = at::empty({sources_.size(0), gradients.scratch.size(1)},
                            device.place());
  device.AttendBackward(copy, own);
  const auto& [query, key, value] = gradients.grad_input;
  query.copy_(own.grad_input.query.index_select(0, places_));
  key.zero_().index_add_(0, sources_, own.grad_input.key);
  value.zero_().index_add_(0, sources_, own.grad_input.value);
}

}  // namespace traind
