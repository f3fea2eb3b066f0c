// Declares the GEMM microkernel, which keeps a tile of the result in registers.
// Both Gemm and attention are built on it.
//
// Its operands are arrays of 32-bit words, which pack.h lays out. A word holds
// one fp32 number. For the bf16 instructions, it holds two bf16 numbers that
// are adjacent along the depth, with the first in the lower half.
#ifndef KERNELS_CPU_TILE_H_
#define KERNELS_CPU_TILE_H_

#include <cstdint>

#include "kernels/gemm.h"

namespace traind::kernels::cpu {

// Computes c = alpha a b + addend, as a GemmCall does.
struct Tile {
  int rows, columns;
  // Is the depth in words. AMX reads up to the next multiple of 16 in all three
  // dimensions. In the padding of the depth, one operand must be zero and the
  // other finite.
  int64_t words;
  // `a` is [rows, words] and `b` is [words, columns]. Each stride is the
  // distance between rows. The rows of `b` are read in whole SIMD vectors.
  const float* a;
  int64_t a_stride;
  const float* b;
  int64_t b_stride;
  Matrix c, addend;
  float alpha;
};

struct TileKernel {
  // Returns the fastest microkernel. Set `bf16` if both operands are bf16.
  static TileKernel For(bool bf16);

  int64_t WordsFor(int64_t depth) const {
    return pairs ? DivideUp(depth, 2) : depth;
  }

  // Is true if a word holds two bf16 numbers.
  bool pairs;
  // These give the shape of the largest tile that `multiply` accepts.
  int rows, columns;
  void (*multiply)(const Tile& tile);
  // Is true if `multiply` needs an AmxScope on its thread.
  bool needs_amx;
};

}  // namespace traind::kernels::cpu

#endif  // KERNELS_CPU_TILE_H_
