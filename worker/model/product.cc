#include "worker/model/product.h"

#include <ATen/ops/addmm.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linspace.h>
#include <ATen/ops/mm.h>
#include <algorithm>
#include <cmath>
#include "worker/model/tensor_views.h"

namespace traind {
namespace {

kernels::Matrix MatrixOf(const at::Tensor& tensor) {
  TORCH_CHECK(tensor.stride(0) == 1 || tensor.stride(1) == 1);
  return {ValuesOf(tensor), tensor.stride(0), tensor.stride(1)};
}

// LibTorch's bf16 products are the faster where the CPU has instructions for
// them.
bool TakesOwnKernel(const Device& device, const at::Tensor& c) {
  return device.host_threads() != nullptr &&
         (c.scalar_type() == at::kFloat ||
          !__builtin_cpu_supports("avx512bf16"));
}

void RunOwnKernel(const Device& device, const at::Tensor& a,
                  const at::Tensor& b, const at::Tensor& c, bool accumulate) {
  const at::Tensor sums = c.to(at::kFloat);
  kernels::cpu::Multiply({.rows = c.size(0),
                          .columns = c.size(1),
                          .depth = a.size(1),
                          .a = MatrixOf(a),
                          .b = MatrixOf(b),
                          .c = FloatsOf(sums),
                          .c_row_stride = sums.stride(0),
                          .accumulate = accumulate},
                         *device.host_threads());
  if (!sums.is_same(c)) c.copy_(sums);
}

}  // namespace

void Multiply(const Device& device, const at::Tensor& a, const at::Tensor& b,
              const at::Tensor& c, const at::Tensor& bias) {
  at::Tensor out = c;
  if (TakesOwnKernel(device, c)) {
    if (bias.defined()) c.copy_(bias);
    RunOwnKernel(device, a, b, c, /*accumulate=*/bias.defined());
  } else if (bias.defined()) {
    at::addmm_out(out, bias, a, b);
  } else {
    at::mm_out(out, a, b);
  }
}

void AddProduct(const Device& device, const at::Tensor& a, const at::Tensor& b,
                const at::Tensor& c) {
  const at::ScalarType type = c.scalar_type();
  if (TakesOwnKernel(device, c)) {
    RunOwnKernel(device, a, b, c, /*accumulate=*/true);
  } else if (a.scalar_type() == type || a.is_cpu()) {
    c.addmm_(a.to(type), b.to(type));
  } else {
    // Only CUDA has this form.
    at::Tensor out = c;
    at::addmm_out(out, c, a, b, type, 1, 1);
  }
}

double MeasureProductRate(Device& device, at::ScalarType type) {
  const kernels::cpu::Threads* threads = device.host_threads();
  const int64_t size =
      threads == nullptr
          ? 4096
          : kernels::RoundUp(768 * std::cbrt(threads->count), 192);
  // A GPU multiplies zeros faster than other values.
  const at::Tensor factor = at::linspace(0, 4e4, size * size, device.place())
                                .sin_()
                                .to(type)
                                .view({size, size});
  const at::Tensor result = at::empty({size, size}, factor.options());
  const std::unique_ptr<Timeline> timeline = device.OpenTimeline();
  timeline->Mark();
  for (int repeat = 0; repeat < (threads == nullptr ? 12 : 4); ++repeat) {
    Multiply(device, factor, factor.t(), result);
    timeline->Mark();
  }
  return 2.0 * size * size * size / std::ranges::min(timeline->TakeIntervals());
}

}  // namespace traind
