// The kernels of kernels/reference.h, threaded, on the best instruction set
// that this CPU has. No result depends on the threads.
#ifndef KERNELS_CPU_KERNELS_H_
#define KERNELS_CPU_KERNELS_H_

#include <cstdint>
#include <functional>

#include "kernels/attention.h"
#include "kernels/dropout.h"
#include "kernels/gemm.h"
#include "kernels/layers.h"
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

// `packed_b` is null, or is what Pack made of the call's b. That saves copying
// b again, and changes no bit.
void Gemm(const GemmCall& call, const Threads& threads,
          float* packed_b = nullptr);

// Lays out a right factor that many products will use. `bf16` says that both
// factors of those products are bf16. `packed` has room for PackedWords.
void Pack(const Matrix& b, int64_t depth, int64_t columns, bool bf16,
          float* packed, const ParallelFor& parallel_for);
int64_t PackedWords(int64_t depth, int64_t columns, bool bf16);

// With bf16 instructions and bf16 heads, the softmax's weights and the scores'
// gradients are rounded to bf16 before they are multiplied, as in flash
// attention.
void Attend(const AttentionCall& call, const Threads& threads);
void AttendBackward(const AttentionBackwardCall& call, const Threads& threads);

}  // namespace traind::kernels::cpu

#endif  // KERNELS_CPU_KERNELS_H_
