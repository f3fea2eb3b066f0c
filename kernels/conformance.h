// Checks that an implementation of a kernel gives the reference's results. Each
// takes the implementation as a function on host memory, and throws a Mismatch
// at the first difference. The tests and `trainctl doctor` share them.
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

// Its message names the case and the element.
struct Mismatch : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// For every rule, storage and precision.
void ExpectUpdateMatchesReference(
    const std::function<void(const UpdateCall&)>& run);

// `run` updates only one of a call's blocks. This gives it the last of a tensor
// of over 2^32 elements, in memory that is reserved and otherwise untouched.
// False if that cannot be reserved.
using FarUpdate = std::function<void(const UpdateCall&, int64_t block)>;
[[nodiscard]] bool TryUpdateOnFarBlocks(const FarUpdate& run);
// Only for tests, which then skip.
void ExpectUpdateReachesFarBlocks(const FarUpdate& run);

void ExpectBlockSquaresMatchesReference(
    const std::function<void(const float*, int64_t, float*)>& run);

void ExpectSumRunsMatchesReference(
    const std::function<void(const SumRunsCall&)>& run);

void ExpectDropoutMatchesReference(
    const std::function<void(const DropoutCall&)>& run);

// The rest allow for rounding, and check that nothing else is written.

inline constexpr int64_t kConformanceBytes = 16 << 20;

// The calls' arrays lie in `memory`, of kConformanceBytes, if it is given.
void ExpectLayersMatchReference(
    const std::function<void(const LayerCall&)>& run, void* memory = nullptr);
// This one also gives the memory that holds a call's arrays, for a device that
// needs a copy of it.
void ExpectLayersMatchReference(
    const std::function<void(const LayerCall&, std::span<char> arrays)>& run,
    void* memory = nullptr);

void ExpectGemmMatchesReference(
    const std::function<void(const GemmCall&)>& run);

// `rounds_weights` says that with bf16 heads the softmax's weights are bf16
// too.
void ExpectAttentionMatchesReference(
    const std::function<void(const AttentionCall&)>& forward,
    const std::function<void(const AttentionBackwardCall&)>& backward,
    bool rounds_weights);

}  // namespace traind::kernels

#endif  // KERNELS_CONFORMANCE_H_
