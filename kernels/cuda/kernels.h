// Declares the CUDA versions of the kernels of kernels/reference.h. Each
// function is one launch on `stream`. Every pointer, including those inside the
// arguments, must point to device memory.
#ifndef KERNELS_CUDA_KERNELS_H_
#define KERNELS_CUDA_KERNELS_H_

#include <cuda_runtime_api.h>

#include <cstdint>

#include "kernels/dropout.h"
#include "kernels/layers.h"
#include "kernels/sums.h"
#include "kernels/update.h"

namespace traind::kernels::cuda {

[[nodiscard]] cudaError_t Update(const UpdateCall& call, cudaStream_t stream);

[[nodiscard]] cudaError_t BlockSquares(const float* values, int64_t blocks,
                                       float* sums, cudaStream_t stream);

[[nodiscard]] cudaError_t SumRuns(const SumRunsCall& call, cudaStream_t stream);

[[nodiscard]] cudaError_t Dropout(const DropoutCall& call, cudaStream_t stream);

[[nodiscard]] cudaError_t Run(const LayerCall& call, cudaStream_t stream);

}  // namespace traind::kernels::cuda

#endif  // KERNELS_CUDA_KERNELS_H_
