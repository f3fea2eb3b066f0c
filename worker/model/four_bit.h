// Converts host tensors to and from 4 bits. A 4-bit tensor is a flat tensor of
// bytes that holds the blocks of kernels/four_bit.h.
#ifndef WORKER_MODEL_FOUR_BIT_H_
#define WORKER_MODEL_FOUR_BIT_H_

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "kernels/four_bit.h"

namespace traind {

inline int64_t FourBitBytes(int64_t elements) {
  return kernels::DivideUp(elements, kernels::kFourBitBlockSize) *
         int64_t{sizeof(kernels::FourBitBlock)};
}

// Rounds the flattened `values`, of any floating-point type.
at::Tensor QuantizeNf4(const at::Tensor& values);

// Returns the values of a 4-bit tensor in fp32.
at::Tensor Dequantize(const at::Tensor& blocks, kernels::QuantType type,
                      at::IntArrayRef shape);

}  // namespace traind

#endif  // WORKER_MODEL_FOUR_BIT_H_
