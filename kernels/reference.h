// Plain scalar kernels. They define the results: the SIMD and CUDA kernels must
// give the same bits.
#ifndef KERNELS_REFERENCE_H_
#define KERNELS_REFERENCE_H_

#include <cstdint>
#include <span>

#include "kernels/adamw.h"
#include "kernels/dropout.h"

namespace traind::kernels::reference {

void AdamW(const AdamWStep& step, std::span<const Segment> segments);

// Writes each block's sum of squares, added in a fixed order: down 32 columns,
// then the upper half of the columns onto the lower until one is left.
void BlockSquares(const float* values, int64_t blocks, float* sums);

void Dropout(const DropoutCall& call);

}  // namespace traind::kernels::reference

#endif  // KERNELS_REFERENCE_H_
