#ifndef WORKER_MODEL_PRODUCT_H_
#define WORKER_MODEL_PRODUCT_H_

#include <ATen/core/Tensor.h>
#include "worker/device/device.h"

namespace traind {

// c = a b, plus `bias` in every row if there is one. All three may be views,
// and c has a last stride of 1. With an fp32 c, nothing is rounded to the
// factors' type.
void Multiply(const Device& device, const at::Tensor& a, const at::Tensor& b,
              const at::Tensor& c, const at::Tensor& bias = {});
// c += a b.
void AddProduct(const Device& device, const at::Tensor& a, const at::Tensor& b,
                const at::Tensor& c);

// In FLOP/s: the best of a few large products. It takes some 50 ms.
double MeasureProductRate(Device& device, at::ScalarType type);

}  // namespace traind

#endif  // WORKER_MODEL_PRODUCT_H_
