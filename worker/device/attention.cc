#include "worker/device/attention.h"

#include "worker/device/tensor_views.h"

namespace traind {
namespace {

kernels::AttentionCall KernelCall(const Attention& attention) {
  return {.cu_seqlens = attention.cu_seqlens.data(),
          .segments = std::ssize(attention.cu_seqlens) - 1,
          .head_dim = attention.output.size(2),
          .window = attention.window,
          .query = HeadsOf(attention.input.query),
          .key = HeadsOf(attention.input.key),
          .value = HeadsOf(attention.input.value),
          .output = HeadsOf(attention.output),
          .logsumexp = FloatsOf(attention.logsumexp),
          .dropout = attention.dropout,
          .scale = static_cast<float>(attention.scale),
          .softcap = static_cast<float>(attention.softcap)};
}

}  // namespace

void CpuAttend(const kernels::cpu::Threads& threads,
               const Attention& attention) {
  kernels::cpu::Attend(KernelCall(attention), threads);
}

void CpuAttendBackward(const kernels::cpu::Threads& threads,
                       const Attention& attention,
                       const AttentionGradients& gradients) {
  const auto& [grad_query, grad_key, grad_value] = gradients.grad_input;
  kernels::cpu::AttendBackward(
      {KernelCall(attention), HeadsOf(gradients.grad_output),
       HeadsOf(grad_query), HeadsOf(grad_key), HeadsOf(grad_value),
       FloatsOf(gradients.scratch)},
      threads);
}

}  // namespace traind
