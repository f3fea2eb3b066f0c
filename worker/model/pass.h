#ifndef WORKER_MODEL_PASS_H_
#define WORKER_MODEL_PASS_H_

#include <ATen/core/Tensor.h>
#include <cstdint>
#include <span>
#include "kernels/dropout.h"
#include "worker/device/device.h"
#include "worker/model/tensor_views.h"
#include "worker/model/workspace.h"

namespace traind {

class KeyValueCache;

// One run of a batch through the model: what all its layers share.
struct Pass {
  int64_t tokens() const { return cu_seqlens.back(); }

  // Without values or sizes. A site is one place in the model.
  kernels::DropoutCall DropoutAt(uint32_t site, double rate) const {
    return {.token_keys =
                static_cast<const uint64_t*>(dropout_keys.const_data_ptr()),
            .site = site,
            .rate = training ? static_cast<float>(rate) : 0};
  }

  // In place, on a contiguous [..., tokens, width] tensor whose tokens start at
  // `first_token`. Dropout is its own derivative.
  void Drop(kernels::DropoutCall call, const at::Tensor& values,
            int64_t first_token = 0) const {
    if (call.rate == 0) return;
    TORCH_CHECK(values.is_contiguous());
    call.values = ValuesOf(values);
    call.tokens = values.size(-2);
    call.width = values.size(-1);
    call.groups = values.numel() / (call.tokens * call.width);
    call.token_keys += first_token;
    device.Dropout(call);
  }

  void AddGradient(const at::Tensor& gradient, const at::Tensor& more) const {
    accumulate ? gradient.add_(more) : gradient.copy_(more);
  }

  Device& device;
  bool training;
  // These two are as in TrainOptions.
  bool recompute = false;
  bool accumulate = true;
  // As in TokenBatch.
  std::span<const int64_t> cu_seqlens;
  // The host's copy of the first dropout key.
  uint64_t seed;
  // These three are on the device. The offsets are int32, and the turns as
  // RopeCall has them; undefined without rotary positions.
  at::Tensor device_cu_seqlens, dropout_keys, rope_cos_sin;
  Workspace work;
  // Only when generating.
  KeyValueCache* cache = nullptr;
};

}  // namespace traind

#endif  // WORKER_MODEL_PASS_H_
