// The kernels of kernels/reference.h on CUDA, each one launch on `stream`.
// Every pointer, those inside the arguments too, is to device memory.
#ifndef KERNELS_CUDA_KERNELS_H_
#define KERNELS_CUDA_KERNELS_H_

#include <cuda_runtime_api.h>

#include <cstdint>

#include "kernels/adamw.h"
#include "kernels/dropout.h"

namespace traind::kernels::cuda {

// `blocks` is the sum over the `count` segments.
[[nodiscard]] cudaError_t AdamW(const AdamWStep& step, const Segment* segments,
                                int count, int64_t blocks, cudaStream_t stream);

[[nodiscard]] cudaError_t BlockSquares(const float* values, int64_t blocks,
                                       float* sums, cudaStream_t stream);

[[nodiscard]] cudaError_t Dropout(const DropoutCall& call, cudaStream_t stream);

}  // namespace traind::kernels::cuda

#endif  // KERNELS_CUDA_KERNELS_H_
