#ifndef TESTS_FAKE_GPU_TENSORS_H_
#define TESTS_FAKE_GPU_TENSORS_H_

#include <ATen/core/Tensor.h>

namespace traind::fake_gpu {

// Returns a CPU tensor that shares the bytes of `tensor`, on which the fake
// computes. Like CUDA, it throws if `tensor` is not on the GPU.
at::Tensor OnHost(const at::Tensor& tensor);

}  // namespace traind::fake_gpu

#endif  // TESTS_FAKE_GPU_TENSORS_H_
