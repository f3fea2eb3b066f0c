// Declares the plain scalar kernels that define the correct results. The SIMD
// and CUDA versions of Update, BlockSquares, SumRuns and Dropout must match
// them bit for bit.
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

// Overwrites `sums` with each block's sum of squares. The order of additions is
// fixed: the upper half is added to the lower half until one value is left.
void BlockSquares(const float* values, int64_t blocks, float* sums);

void SumRuns(const SumRunsCall& call);

void Dropout(const DropoutCall& call);

// The kernels below compute in double precision. Other implementations need
// only agree with them up to rounding errors.
void Run(const LayerCall& call);
void Gemm(const GemmCall& call);
void Attend(const AttentionCall& call);
void AttendBackward(const AttentionBackwardCall& call);

}  // namespace traind::kernels::reference

#endif  // KERNELS_REFERENCE_H_
