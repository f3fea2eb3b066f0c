// The innermost matrix product, which keeps a tile of the result in registers.
// The large products and attention are both made of it.
//
// Its factors are arrays of 32-bit words, which pack.h lays out. A word holds
// one fp32 number. For the bf16 instructions it holds a pair of bf16 numbers
// that follow each other along the depth, the first in the lower half.
#ifndef KERNELS_CPU_TILE_H_
#define KERNELS_CPU_TILE_H_

#include <cstdint>

#include "kernels/gemm.h"

namespace traind::kernels::cpu {

// Computes c = alpha a b + addend, as a GemmCall does.
struct Tile {
  int rows, columns;
  // The depth, in words. AMX reads on to the next multiple of 16 in all three
  // sizes. Along the depth, one factor must be zero there and the other finite.
  int64_t words;
  // `a` is [rows, words] and `b` is [words, columns], each with this distance
  // between its rows. The rows of `b` are read in whole vectors.
  const float* a;
  int64_t a_stride;
  const float* b;
  int64_t b_stride;
  Matrix c, addend;
  float alpha;
};

struct TileKernel {
  // Returns the fastest for factors that are both bf16, or that are not.
  static TileKernel For(bool bf16);

  int64_t WordsFor(int64_t depth) const {
    return pairs ? DivideUp(depth, 2) : depth;
  }

  // Is true if a word holds two bf16 numbers.
  bool pairs;
  // The size of the largest tile.
  int rows, columns;
  void (*multiply)(const Tile& tile);
  // Is true if `multiply` needs an AmxScope on its thread.
  bool needs_amx;
};

}  // namespace traind::kernels::cpu

#endif  // KERNELS_CPU_TILE_H_
