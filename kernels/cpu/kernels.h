// Declares the multithreaded CPU versions of the kernels of
// kernels/reference.h. They use the best instruction set that this CPU has. No
// result depends on the number of threads.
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

// Runs `task` on ranges that cover [0, count), each of at least `grain` items
// where possible, like at::parallel_for. The caller supplies this function so
// that a process has only one thread pool.
using ParallelFor =
    std::function<void(int64_t count, int64_t grain, const RangeTask& task)>;

struct Threads {
  int count;
  ParallelFor parallel_for;
};

// Returns the name of the instruction set in use, such as "AVX2".
const char* InstructionSet();

void Update(const UpdateCall& call, const ParallelFor& parallel_for);

void BlockSquares(const float* values, int64_t blocks, float* sums,
                  const ParallelFor& parallel_for);

void SumRuns(const SumRunsCall& call, const ParallelFor& parallel_for);

void Dropout(const DropoutCall& call, const ParallelFor& parallel_for);

void Run(const LayerCall& call, const ParallelFor& parallel_for);

// `packed_b` is either null or the result of Pack for the call's b. Passing it
// saves packing b again, and changes no bit of the result.
void Gemm(const GemmCall& call, const Threads& threads,
          float* packed_b = nullptr);

// Packs a right operand that many GEMMs will use. Set `bf16` if both operands
// of those GEMMs are bf16. `packed` must have room for PackedWords floats.
void Pack(const Matrix& b, int64_t depth, int64_t columns, bool bf16,
          float* packed, const ParallelFor& parallel_for);
int64_t PackedWords(int64_t depth, int64_t columns, bool bf16);

// With bf16 instructions and bf16 inputs, the attention probabilities and the
// gradients of the scores are rounded to bf16 before they are multiplied, as in
// FlashAttention.
void Attend(const AttentionCall& call, const Threads& threads);
void AttendBackward(const AttentionBackwardCall& call, const Threads& threads);

}  // namespace traind::kernels::cpu

#endif  // KERNELS_CPU_KERNELS_H_
