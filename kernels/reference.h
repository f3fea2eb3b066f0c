// Plain scalar kernels. They define the results: the SIMD and CUDA kernels must
// give the same bits.
#ifndef KERNELS_REFERENCE_H_
#define KERNELS_REFERENCE_H_

#include <cstdint>

#include "kernels/dropout.h"
#include "kernels/sums.h"
#include "kernels/update.h"

namespace traind::kernels::reference {

void Update(const UpdateCall& call);

// Writes each block's sum of squares, added in a fixed order: the upper half
// onto the lower until one is left.
void BlockSquares(const float* values, int64_t blocks, float* sums);

void SumRuns(const SumRunsCall& call);

void Dropout(const DropoutCall& call);

}  // namespace traind::kernels::reference

#endif  // KERNELS_REFERENCE_H_
