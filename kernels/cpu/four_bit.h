// Decodes 4-bit weights with SIMD instructions.
#ifndef KERNELS_CPU_FOUR_BIT_H_
#define KERNELS_CPU_FOUR_BIT_H_

#include <cstdint>

#include "kernels/cpu/pack.h"
#include "kernels/four_bit.h"
#include "kernels/gemm.h"

namespace traind::kernels::cpu {

// Does the whole call on the calling thread.
void Dequantize(const DequantizeCall& call);

// Works like PackColumns, for the part of a call's 4-bit b that starts at
// `first_row` and `first_column`. It decodes a few rows at a time into memory
// that stays in the cache, so the whole matrix never exists.
void PackFourBitColumns(const GemmCall& call, int64_t first_row,
                        int64_t first_column, int64_t depth, int64_t columns,
                        bool pairs, const Panels& to);

}  // namespace traind::kernels::cpu

#endif  // KERNELS_CPU_FOUR_BIT_H_
