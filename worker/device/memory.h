#ifndef WORKER_DEVICE_MEMORY_H_
#define WORKER_DEVICE_MEMORY_H_

#include <ATen/core/Tensor.h>
#include <cstdint>

namespace traind {

// Returns a flat tensor of zeros, for memory that is large and lasts. On a CPU
// its pages are huge where the system allows, and cost nothing until they are
// touched.
at::Tensor LargeZeros(int64_t count, at::ScalarType type, c10::Device device);

// Queues a copy, through pinned memory on CUDA, so that the host does not wait.
at::Tensor Upload(const at::Tensor& host, c10::Device device);

// Queues a copy to the host. It may be read once the host has waited for the
// device's work up to here.
at::Tensor Download(const at::Tensor& tensor);

}  // namespace traind

#endif  // WORKER_DEVICE_MEMORY_H_
