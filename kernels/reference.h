// Plain scalar kernels, which define the results. Of the first four, the SIMD
// and CUDA kernels must give the same bits.
#ifndef KERNELS_REFERENCE_H_
#define KERNELS_REFERENCE_H_

#include <cstdint>

#include "kernels/attention.h"
#include "kernels/dropout.h"
#include "kernels/gemm.h"
#include "kernels/layers.h"
#include "kernels/sums.h"
#include "kernels/update.h"

namespace traind::kernels::reference {

void Update(const UpdateCall& call);

// Writes each block's sum of squares, added in a fixed order: the upper half
// onto the lower until one is left.
void BlockSquares(const float* values, int64_t blocks, float* sums);

void SumRuns(const SumRunsCall& call);

void Dropout(const DropoutCall& call);

// These work in double precision, and other forms agree within rounding.
void Run(const LayerCall& call);
void Gemm(const GemmCall& call);
void Attend(const AttentionCall& call);
void AttendBackward(const AttentionBackwardCall& call);

}  // namespace traind::kernels::reference

#endif  // KERNELS_REFERENCE_H_
