#include "worker/device/device.h"

#include <ATen/ops/empty.h>

#include "worker/device/tensor_views.h"

namespace traind {

void Device::PrepareGemm() {
  if (!place().is_cpu() && SupportsBf16()) torch_gemm_.Prepare(place());
}

void Device::Gemm(const at::Tensor& a, const at::Tensor& b, const at::Tensor& c,
                  const GemmOptions& options) {
  RunGemm(a, b, c, options);
}

void Device::RunGemm(const at::Tensor& a, const at::Tensor& b,
                     const at::Tensor& c, const GemmOptions& options) {
  torch_gemm_.Run(a, b, c, options);
}

void Device::RunFourBitGemm(const at::Tensor& a, const FourBitMatrix& b,
                            const at::Tensor& c, const GemmOptions& options) {
  const at::Tensor decoded = at::empty({b.rows, b.columns}, a.options());
  Run(kernels::DequantizeCall{decoded.numel(), b.data(),
                              kernels::LevelsOf(b.type), ValuesOf(decoded)});
  Gemm(a, b.transposed ? decoded.t() : decoded, c, options);
}

void Device::ApplyDropout(kernels::DropoutCall call, const at::Tensor& values,
                          int64_t first_token) {
  if (call.rate == 0) return;
  TORCH_CHECK(values.is_contiguous());
  call.values = ValuesOf(values);
  call.tokens = values.size(-2);
  call.width = values.size(-1);
  call.groups = values.numel() / (call.tokens * call.width);
  call.token_keys += first_token;
  Dropout(call);
}

}  // namespace traind
