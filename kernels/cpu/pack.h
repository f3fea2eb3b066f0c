// Packs fp32 or bf16 matrices, row-major or column-major, into the 32-bit words
// that tile.h describes. If `pairs` is true, a word holds two bf16 numbers, and
// fp32 inputs are rounded.
#ifndef KERNELS_CPU_PACK_H_
#define KERNELS_CPU_PACK_H_

#include <algorithm>
#include <cstdint>

#include "kernels/gemm.h"

namespace traind::kernels::cpu {

// PackRows and PackColumns pad the depth with zeros to a multiple of this many
// words. They may also write rows or columns up to such a multiple.
inline constexpr int kPackUnit = 16;

// Packs the left operand of a GEMM into `to`, as [rows, words].
void PackRows(const Matrix& a, int64_t rows, int64_t depth, bool pairs,
              float* to, int64_t stride);

// Holds a packed right operand as consecutive panels of shape [words, columns].
struct Panels {
  float* words;
  // Is the number of columns in one panel, which must fill whole SIMD vectors.
  int64_t columns;
  // Is the distance in words from the start of one panel to the next.
  int64_t stride = 0;
};

// Packs the right operand of a GEMM, and pads its columns with zeros to a whole
// SIMD vector.
void PackColumns(const Matrix& b, int64_t depth, int64_t columns, bool pairs,
                 const Panels& to);

// Prefetches a part of a matrix a few cache lines at a time, so that it is in
// the cache when it is packed.
class Lookahead {
 public:
  // The whole part is prefetched after `calls` calls of Advance. Nothing is
  // prefetched unless `rows` and `columns` are both positive.
  Lookahead(const Matrix& matrix, int64_t rows, int64_t columns,
            int64_t calls) {
    if (rows <= 0 || columns <= 0) return;
    const bool by_rows = matrix.column_stride == 1;
    const int size = matrix.values.bf16 ? 2 : 4;
    run_ = static_cast<const char*>(matrix.values.data);
    runs_ = by_rows ? rows : columns;
    // The offset accounts for a row or column that starts inside a cache line.
    bytes_ = (by_rows ? columns : rows) * size +
             reinterpret_cast<uintptr_t>(run_) % kLine;
    stride_ = (by_rows ? matrix.row_stride : matrix.column_stride) * size;
    lines_per_call_ = DivideUp(runs_ * DivideUp(bytes_, kLine), calls);
  }

  void Advance() {
    for (int64_t i = 0; i < lines_per_call_ && runs_ > 0; ++i) {
      __builtin_prefetch(run_ + at_, 0, 2);
      at_ += kLine;
      if (at_ < bytes_) continue;
      at_ = 0;
      run_ += stride_;
      --runs_;
    }
  }

 private:
  static constexpr int kLine = 64;

  const char* run_ = nullptr;
  int64_t runs_ = 0, bytes_ = 0, stride_ = 0, at_ = 0, lines_per_call_ = 0;
};

}  // namespace traind::kernels::cpu

#endif  // KERNELS_CPU_PACK_H_
