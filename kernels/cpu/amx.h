// A tile's sums on Intel's Advanced Matrix Extensions. The same source runs on
// the processor's registers and on an emulation of them.
#ifndef KERNELS_CPU_AMX_H_
#define KERNELS_CPU_AMX_H_

#include "kernels/cpu/tile.h"

namespace traind::kernels::cpu {

// The largest tile has this many rows, and as many columns.
inline constexpr int kAmxTileSize = 32;

// Gives the calling thread's tile registers their shapes, if `needed`. It
// releases them at the end, which makes context switches cheap again.
class AmxScope {
 public:
  explicit AmxScope(bool needed);
  AmxScope(const AmxScope&) = delete;
  AmxScope& operator=(const AmxScope&) = delete;
  ~AmxScope();

 private:
  bool needed_;
};

// Writes a b to `sums`, which is [kAmxTileSize, kAmxTileSize].
void SumOnAmx(const Tile& tile, float* sums);

}  // namespace traind::kernels::cpu

#endif  // KERNELS_CPU_AMX_H_
