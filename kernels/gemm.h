#ifndef KERNELS_GEMM_H_
#define KERNELS_GEMM_H_

#include <cstdint>
#include "kernels/values.h"

namespace traind::kernels {

// One of the two strides is 1.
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

// Computes c = alpha a b + addend. Sums are fp32 whatever the types, and a bf16
// result is rounded once. The depth is positive.
struct GemmCall {
  int64_t rows, columns, depth;
  Matrix a, b;
  // These two have a column stride of 1. The addend is optional. It may be `c`
  // itself, or a bias with a row stride of 0.
  Matrix c, addend;
  float alpha = 1;
};

}  // namespace traind::kernels

#endif  // KERNELS_GEMM_H_
