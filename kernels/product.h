#ifndef KERNELS_PRODUCT_H_
#define KERNELS_PRODUCT_H_

#include <cstdint>
#include "kernels/values.h"

namespace traind::kernels {

// One of the two strides is 1.
struct Matrix {
  Values At(int64_t row, int64_t column) const {
    return values + (row * row_stride + column * column_stride);
  }

  Values values;
  int64_t row_stride, column_stride;
};

// c = a b, or c += a b. The depth is positive.
struct ProductCall {
  int64_t rows, columns, depth;
  Matrix a, b;
  float* c;
  int64_t c_row_stride;
  bool accumulate;
};

}  // namespace traind::kernels

#endif  // KERNELS_PRODUCT_H_
