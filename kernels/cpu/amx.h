// Multiplies a GEMM tile with Intel's Advanced Matrix Extensions (AMX). The
// same code runs on the processor's tile registers and on an emulation of them.
#ifndef KERNELS_CPU_AMX_H_
#define KERNELS_CPU_AMX_H_

#include "kernels/cpu/tile.h"

namespace traind::kernels::cpu {

// The largest tile has this many rows, and as many columns.
inline constexpr int kAmxTileSize = 32;

// Configures the calling thread's tile registers if `needed` is true. The
// destructor releases them, which makes context switches cheap again.
class AmxScope {
 public:
  explicit AmxScope(bool needed);
  AmxScope(const AmxScope&) = delete;
  AmxScope& operator=(const AmxScope&) = delete;
  ~AmxScope();

 private:
  bool needed_;
};

// Overwrites `sums`, of shape [kAmxTileSize, kAmxTileSize], with the product of
// the tile's a and b.
void SumOnAmx(const Tile& tile, float* sums);

}  // namespace traind::kernels::cpu

#endif  // KERNELS_CPU_AMX_H_
