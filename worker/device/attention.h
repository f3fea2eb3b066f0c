// Declares the arguments of Device::Attend, and its implementation for a CPU.
#ifndef WORKER_DEVICE_ATTENTION_H_
#define WORKER_DEVICE_ATTENTION_H_

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>
#include <span>

#include "kernels/cpu/kernels.h"
#include "kernels/dropout.h"

namespace traind {

// Each tensor is [tokens, heads, head_dim], with a last stride of 1. The key
// and the value may have fewer heads, which consecutive query heads then share.
struct QueryKeyValue {
  at::Tensor query, key, value;
};

// Describes causal attention within each segment of a packed batch:
//   output = dropout(softmax(cap(scale * query key^T))) value
// No mask over the whole batch ever exists.
struct Attention {
  QueryKeyValue input;
  // Segment i is the tokens from cu_seqlens[i] up to cu_seqlens[i + 1]. The
  // tensor has the same numbers on the device, as int32.
  std::span<const int64_t> cu_seqlens;
  at::Tensor device_cu_seqlens;
  // Is the number of tokens that a query sees, itself included, or 0 for all.
  int64_t window;
  double scale;
  // cap(x) is SoftCapInPlace with this.
  double softcap;
  kernels::DropoutCall dropout;
  // Seeds flash attention, which draws dropout masks of its own.
  uint64_t flash_seed;

  // The forward pass writes these three, and the backward pass reads them. The
  // output is contiguous and has the query's shape. The last holds the state of
  // flash attention's generator.
  at::Tensor output, logsumexp;
  std::array<at::Tensor, 2>& flash_state;
};

struct AttentionGradients {
  at::Tensor grad_output;
  // Is overwritten.
  QueryKeyValue grad_input;
  // Has the size that DeviceTraits::attention_scratch_width asks for.
  at::Tensor scratch;
};

// Replaces each value x by cap * tanh(x / cap), unless `cap` is 0.
inline at::Tensor SoftCapInPlace(const at::Tensor& values, double cap) {
  return cap > 0 ? values.div_(cap).tanh_().mul_(cap) : values;
}

// These run the kernels of kernels/cpu.
void CpuAttend(const kernels::cpu::Threads& threads,
               const Attention& attention);
void CpuAttendBackward(const kernels::cpu::Threads& threads,
                       const Attention& attention,
                       const AttentionGradients& gradients);

}  // namespace traind

#endif  // WORKER_DEVICE_ATTENTION_H_
