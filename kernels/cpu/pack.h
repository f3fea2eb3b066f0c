// Copies matrices of either type and either order into the words of tile.h.
// With `pairs`, fp32 numbers are rounded to bf16.
#ifndef KERNELS_CPU_PACK_H_
#define KERNELS_CPU_PACK_H_

#include <algorithm>
#include <cstdint>

#include "kernels/gemm.h"

namespace traind::kernels::cpu {

// Both functions fill the depth with zeros up to a multiple of this many words,
// and may write rows or columns up to such a multiple too.
inline constexpr int kPackUnit = 16;

// Writes the left factor of a product as [rows, words].
void PackRows(const Matrix& a, int64_t rows, int64_t depth, bool pairs,
              float* to, int64_t stride);

// Consecutive arrays of [words, columns] hold a right factor.
struct Panels {
  float* words;
  // The width of one panel, in whole vectors.
  int64_t columns;
  // From one panel's start to the next's.
  int64_t stride = 0;
};

// Writes the right factor of a product, with zeros up to a whole vector.
void PackColumns(const Matrix& b, int64_t depth, int64_t columns, bool pairs,
                 const Panels& to);

// Asks for a part of a matrix a few cache lines at a time, so that it has
// arrived when it is packed.
class Lookahead {
 public:
  // `calls` of Advance cover the part. It is empty unless both sizes are
  // positive.
  Lookahead(const Matrix& matrix, int64_t rows, int64_t columns,
            int64_t calls) {
    if (rows <= 0 || columns <= 0) return;
    const bool by_rows = matrix.column_stride == 1;
    const int size = matrix.values.bf16 ? 2 : 4;
    run_ = static_cast<const char*>(matrix.values.data);
    runs_ = by_rows ? rows : columns;
    // One more line covers a run that does not start on a line's border.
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
