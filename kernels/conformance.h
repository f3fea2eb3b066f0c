// Checks that an implementation of a kernel gives the reference's results. Each
// check takes the implementation as a function on host memory, and throws a
// Mismatch at the first difference. The tests and `trainctl doctor` share these
// checks.
#ifndef KERNELS_CONFORMANCE_H_
#define KERNELS_CONFORMANCE_H_

#include <cstdint>
#include <functional>
#include <span>
#include <stdexcept>

#include "kernels/attention.h"
#include "kernels/dropout.h"
#include "kernels/gemm.h"
#include "kernels/layers.h"
#include "kernels/sums.h"
#include "kernels/update.h"

namespace traind::kernels {

// The message names the test case and the element that differs.
struct Mismatch : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Checks every optimizer rule, with each storage format and precision.
void ExpectUpdateMatchesReference(
    const std::function<void(const UpdateCall&)>& run);

// Checks that indices do not overflow 32 bits. `run` must update only the block
// that it is given, which is the last one of a tensor with over 2^32 elements.
// The rest of that memory is reserved but never touched. Returns false if the
// memory cannot be reserved.
using FarUpdate = std::function<void(const UpdateCall&, int64_t block)>;
[[nodiscard]] bool TryUpdateOnFarBlocks(const FarUpdate& run);
// Runs the same check in a GoogleTest test, and skips the test if the memory
// cannot be reserved.
void ExpectUpdateReachesFarBlocks(const FarUpdate& run);

void ExpectBlockSquaresMatchesReference(
    const std::function<void(const float*, int64_t, float*)>& run);

void ExpectSumRunsMatchesReference(
    const std::function<void(const SumRunsCall&)>& run);

void ExpectDropoutMatchesReference(
    const std::function<void(const DropoutCall&)>& run);

// The checks above require equal bits. Those below allow for rounding errors,
// and also check that the kernel writes nothing but its outputs.

inline constexpr int64_t kConformanceBytes = 16 << 20;

// If `memory` is given, it must hold kConformanceBytes, and the calls' arrays
// are placed in it.
void ExpectLayersMatchReference(
    const std::function<void(const LayerCall&)>& run, void* memory = nullptr);
// This overload also passes `run` the memory that holds a call's arrays, so
// that it can copy them to a device.
void ExpectLayersMatchReference(
    const std::function<void(const LayerCall&, std::span<char> arrays)>& run,
    void* memory = nullptr);

void ExpectGemmMatchesReference(
    const std::function<void(const GemmCall&)>& run);

// Set `rounds_weights` if the implementation rounds the attention probabilities
// to bf16 when its inputs are bf16.
void ExpectAttentionMatchesReference(
    const std::function<void(const AttentionCall&)>& forward,
    const std::function<void(const AttentionBackwardCall&)>& backward,
    bool rounds_weights);

}  // namespace traind::kernels

#endif  // KERNELS_CONFORMANCE_H_
