#include "worker/device/gemm.h"

#include <ATen/ops/addmm.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/ones.h>

#include "worker/device/memory.h"
#include "worker/device/tensor_views.h"

namespace traind {
namespace {

kernels::Matrix MatrixOf(const at::Tensor& tensor) {
  TORCH_CHECK(tensor.stride(0) == 1 || tensor.stride(1) == 1);
  return {ValuesOf(tensor), tensor.stride(0), tensor.stride(1)};
}

kernels::GemmCall CallOf(const at::Tensor& a, const kernels::Matrix& b,
                         const at::Tensor& c, const GemmOptions& options) {
  kernels::GemmCall call{.rows = c.size(0),
                         .columns = c.size(1),
                         .depth = a.size(1),
                         .a = MatrixOf(a),
                         .b = b,
                         .c = {ValuesOf(c), c.stride(0), 1},
                         .addend = {ValuesOf(options.bias), 0, 1},
                         .alpha = static_cast<float>(options.alpha)};
  if (options.accumulate) call.addend = call.c;
  return call;
}

}  // namespace

void CpuGemm(const kernels::cpu::Threads& threads, const at::Tensor& a,
             const FourBitMatrix& b, const at::Tensor& c,
             const GemmOptions& options) {
  const kernels::Matrix strides{
      {.bf16 = a.scalar_type() == at::kBFloat16}, b.columns, 1};
  kernels::GemmCall call =
      CallOf(a, b.transposed ? strides.Transposed() : strides, c, options);
  call.b_blocks = b.data();
  call.b_levels = kernels::LevelsOf(b.type);
  kernels::cpu::Gemm(call, threads);
}

void CpuGemm(const kernels::cpu::Threads& threads, const at::Tensor& a,
             const at::Tensor& b, const at::Tensor& c,
             const GemmOptions& options) {
  // A transposed left factor is costly to pack, which a few columns do not
  // repay. An adapter's gradient is so, and its transpose is not.
  constexpr int64_t kFewColumns = 32;
  if (a.stride(1) != 1 && c.size(1) <= kFewColumns &&
      c.size(0) > 4 * kFewColumns && c.scalar_type() == at::kFloat &&
      !options.bias.defined()) {
    const at::Tensor transposed =
        at::empty({c.size(1), c.size(0)}, c.options());
    CpuGemm(threads, b.t(), a.t(), transposed, {.alpha = options.alpha});
    options.accumulate ? c.add_(transposed.t()) : c.copy_(transposed.t());
    return;
  }
  kernels::cpu::Gemm(CallOf(a, MatrixOf(b), c, options), threads,
                     FloatsOf(options.packed_b));
}

at::Tensor CpuPackWeight(const kernels::cpu::Threads& threads,
                         at::ScalarType a_type, const at::Tensor& b) {
  const bool bf16 = a_type == at::kBFloat16 && b.scalar_type() == a_type;
  at::Tensor packed =
      LargeZeros(kernels::cpu::PackedWords(b.size(0), b.size(1), bf16),
                 at::kFloat, at::kCPU);
  kernels::cpu::Pack(MatrixOf(b), b.size(0), b.size(1), bf16, FloatsOf(packed),
                     threads.parallel_for);
  return packed;
}

void TorchGemm::Prepare(c10::Device device) {
  constexpr int kSize = 16;
  const at::Tensor sum = at::ones({kSize, kSize}, device);
  const at::Tensor factor = sum.to(at::kBFloat16);
  addmm_takes_fp32_addend_ = true;
  try {
    RunIntoFp32(factor.t(), factor, sum, {.accumulate = true});
    addmm_takes_fp32_addend_ = sum.eq(kSize + 1).all().item<bool>();
  } catch (const c10::Error&) {
    // If the device itself is at fault, the other form will say so.
    addmm_takes_fp32_addend_ = false;
  }
}

void TorchGemm::Run(const at::Tensor& a, const at::Tensor& b,
                    const at::Tensor& c, const GemmOptions& options) const {
  const at::ScalarType type = c.scalar_type();
  if (a.scalar_type() != type && !c.is_cpu())
    return RunIntoFp32(a, b, c, options);
  // With a beta of 0, what the addend holds is not read.
  const bool adds = options.accumulate || options.bias.defined();
  // oneDNN 3.7 ignores the stride of a bf16 result that has one column.
  at::Tensor out = c.is_cpu() && c.size(1) == 1 ? c.contiguous() : c;
  at::addmm_out(out, options.bias.defined() ? options.bias : c, a.to(type),
                b.to(type), /*beta=*/adds ? 1 : 0, options.alpha);
  if (!out.is_same(c)) c.copy_(out);
}

// Takes bf16 factors and an fp32 c. Only GPUs have these forms of mm and addmm.
void TorchGemm::RunIntoFp32(const at::Tensor& a, const at::Tensor& b,
                            at::Tensor c, const GemmOptions& options) const {
  if (addmm_takes_fp32_addend_) {
    at::addmm_out(c, c, a, b, at::kFloat, /*beta=*/options.accumulate ? 1 : 0,
                  options.alpha);
    return;
  }
  if (!options.accumulate) c.zero_();
  c.add_(at::mm(a, b, at::kFloat), options.alpha);
}

}  // namespace traind
