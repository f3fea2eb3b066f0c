#ifndef WORKER_MODEL_PRODUCT_H_
#define WORKER_MODEL_PRODUCT_H_

#include <ATen/core/Tensor.h>
#include "worker/device/device.h"

namespace traind {

struct GemmOptions {
  // Adds the product to c instead of replacing it.
  bool accumulate = false;
  // Is added to every row. It excludes `accumulate`.
  at::Tensor bias;
  // Multiplies the product.
  double alpha = 1;
  // What PackFactor made of b, if anything.
  at::Tensor packed_b;
};

// Computes c = a b. All three may be views, and c has a last stride of 1. With
// an fp32 c, nothing is rounded to the factors' type.
void Gemm(const Device& device, const at::Tensor& a, const at::Tensor& b,
          const at::Tensor& c, const GemmOptions& options = {});

// Returns a copy of `b` in the layout of the CPU's kernel, for products with a
// left factor of `a_type`. It serves as long as `b` does not change.
at::Tensor PackFactor(const kernels::cpu::Threads& threads,
                      at::ScalarType a_type, const at::Tensor& b);

// Finds out how this LibTorch adds a product of bf16 matrices to an fp32 one on
// the device. Call it before any such product. It waits for the device.
void PrepareGemm(const Device& device);

// In FLOP/s: the best of a few large products. It takes some 50 ms.
double MeasureGemmRate(Device& device, at::ScalarType type);

}  // namespace traind

#endif  // WORKER_MODEL_PRODUCT_H_
