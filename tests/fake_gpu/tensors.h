#ifndef TESTS_FAKE_GPU_TENSORS_H_
#define TESTS_FAKE_GPU_TENSORS_H_

#include <ATen/core/Tensor.h>

namespace traind::fake_gpu {

// A tensor of the CPU on the same bytes, with which the fake does its work. It
// throws as CUDA does unless `tensor` is the GPU's.
at::Tensor OnHost(const at::Tensor& tensor);

}  // namespace traind::fake_gpu

#endif  // TESTS_FAKE_GPU_TENSORS_H_
