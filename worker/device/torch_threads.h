#ifndef WORKER_DEVICE_TORCH_THREADS_H_
#define WORKER_DEVICE_TORCH_THREADS_H_

#include "kernels/cpu/kernels.h"

namespace traind {

// Returns LibTorch's thread pool, as the kernels of kernels/cpu take it. With
// one pool, no idle thread of another spins beside the working ones.
kernels::cpu::Threads TorchThreads();

// Sets the size of that pool.
void SetTorchThreads(int count);

}  // namespace traind

#endif  // WORKER_DEVICE_TORCH_THREADS_H_
