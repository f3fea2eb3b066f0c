// Checks that an implementation of a kernel gives the reference's bits. Each
// takes the implementation as a function on host memory.
#ifndef KERNELS_CONFORMANCE_H_
#define KERNELS_CONFORMANCE_H_

#include <cstdint>
#include <functional>
#include <span>

#include "kernels/adamw.h"
#include "kernels/dropout.h"

namespace traind::kernels {

void ExpectAdamWMatchesReference(
    const std::function<void(const AdamWStep&, std::span<const Segment>)>& run);

void ExpectBlockSquaresMatchesReference(
    const std::function<void(const float*, int64_t, float*)>& run);

void ExpectDropoutMatchesReference(
    const std::function<void(const DropoutCall&)>& run);

}  // namespace traind::kernels

#endif  // KERNELS_CONFORMANCE_H_
