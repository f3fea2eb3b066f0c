// Checks that an implementation of a kernel gives the reference's bits. Each
// takes the implementation as a function on host memory.
#ifndef KERNELS_CONFORMANCE_H_
#define KERNELS_CONFORMANCE_H_

#include <cstdint>
#include <functional>

#include "kernels/dropout.h"
#include "kernels/sums.h"
#include "kernels/update.h"

namespace traind::kernels {

// For every rule, storage and precision.
void ExpectUpdateMatchesReference(
    const std::function<void(const UpdateCall&)>& run);

// `run` updates only one of a call's blocks. This gives it the last of a tensor
// of over 2^32 elements, in memory that is reserved and otherwise untouched.
void ExpectUpdateReachesFarBlocks(
    const std::function<void(const UpdateCall&, int64_t block)>& run);

void ExpectBlockSquaresMatchesReference(
    const std::function<void(const float*, int64_t, float*)>& run);

void ExpectSumRunsMatchesReference(
    const std::function<void(const SumRunsCall&)>& run);

void ExpectDropoutMatchesReference(
    const std::function<void(const DropoutCall&)>& run);

}  // namespace traind::kernels

#endif  // KERNELS_CONFORMANCE_H_
