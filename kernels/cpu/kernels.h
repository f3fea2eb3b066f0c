// The kernels of kernels/reference.h, threaded, on the best instruction set
// that this CPU has. No result depends on the threads or the instruction set.
#ifndef KERNELS_CPU_KERNELS_H_
#define KERNELS_CPU_KERNELS_H_

#include <cstdint>
#include <functional>

#include "kernels/dropout.h"
#include "kernels/sums.h"
#include "kernels/update.h"

namespace traind::kernels::cpu {

using RangeTask = std::function<void(int64_t begin, int64_t end)>;

// Runs `task` on ranges that cover [0, count), of `grain` or more where it can.
// The caller supplies it so that a process has only one pool of threads.
using ParallelFor =
    std::function<void(int64_t count, int64_t grain, const RangeTask& task)>;

// Such as "AVX2".
const char* InstructionSet();

void Update(const UpdateCall& call, const ParallelFor& parallel_for);

void BlockSquares(const float* values, int64_t blocks, float* sums,
                  const ParallelFor& parallel_for);

void SumRuns(const SumRunsCall& call, const ParallelFor& parallel_for);

void Dropout(const DropoutCall& call, const ParallelFor& parallel_for);

}  // namespace traind::kernels::cpu

#endif  // KERNELS_CPU_KERNELS_H_
