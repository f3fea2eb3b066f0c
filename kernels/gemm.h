#ifndef KERNELS_GEMM_H_
#define KERNELS_GEMM_H_

#include <cstdint>
#include "kernels/four_bit.h"
#include "kernels/values.h"

namespace traind::kernels {

// Is a strided view of a matrix. One of the two strides must be 1.
struct Matrix {
  Values At(int64_t row, int64_t column) const {
    return values + (row * row_stride + column * column_stride);
  }
  // Returns the matrix that starts at this element.
  Matrix From(int64_t row, int64_t column) const {
    return {At(row, column), row_stride, column_stride};
  }
  Matrix Transposed() const { return {values, column_stride, row_stride}; }

  Values values;
  int64_t row_stride, column_stride;
};

// Overwrites c with alpha a b + addend, where a is [rows, depth] and b is
// [depth, columns]. Sums are accumulated in fp32 whatever the types, and a bf16
// result is rounded only once. `depth` must be positive.
struct GemmCall {
  int64_t rows, columns, depth;
  Matrix a, b;
  // `c` and `addend` must have a column stride of 1. The addend is optional. It
  // may be `c` itself, or a bias with a row stride of 0.
  Matrix c, addend;
  float alpha = 1;
  // If this is set, b has no data. Its strides then count the elements of these
  // blocks, which are rounded to b's type.
  const FourBitBlock* b_blocks = nullptr;
  Levels b_levels{};
};

}  // namespace traind::kernels

#endif  // KERNELS_GEMM_H_
