// The kernels of kernels/reference.h, threaded, on the best instruction set
// that this CPU has. No result depends on the threads.
#ifndef KERNELS_CPU_KERNELS_H_
#define KERNELS_CPU_KERNELS_H_

#include <cstdint>
#include <functional>

#include "kernels/attention.h"
#include "kernels/dropout.h"
#include "kernels/layers.h"
#include "kernels/product.h"
#include "kernels/sums.h"
#include "kernels/update.h"

namespace traind::kernels::cpu {

using RangeTask = std::function<void(int64_t begin, int64_t end)>;

// Runs `task` on ranges that cover [0, count), of `grain` or more where it can.
// The caller supplies it so that a process has only one pool of threads.
using ParallelFor =
    std::function<void(int64_t count, int64_t grain, const RangeTask& task)>;

struct Threads {
  int count;
  ParallelFor parallel_for;
};

// Such as "AVX2".
const char* InstructionSet();

void Update(const UpdateCall& call, const ParallelFor& parallel_for);

void BlockSquares(const float* values, int64_t blocks, float* sums,
                  const ParallelFor& parallel_for);

void SumRuns(const SumRunsCall& call, const ParallelFor& parallel_for);

void Dropout(const DropoutCall& call, const ParallelFor& parallel_for);

void Run(const LayerCall& call, const ParallelFor& parallel_for);

void Multiply(const ProductCall& call, const Threads& threads);

void Attend(const AttentionCall& call, const Threads& threads);
void AttendBackward(const AttentionBackwardCall& call, const Threads& threads);

}  // namespace traind::kernels::cpu

#endif  // KERNELS_CPU_KERNELS_H_
