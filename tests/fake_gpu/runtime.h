// Presents the fake to LibTorch as its PrivateUse1 device.
#ifndef TESTS_FAKE_GPU_RUNTIME_H_
#define TESTS_FAKE_GPU_RUNTIME_H_

#include <c10/core/Device.h>
#include <c10/core/Storage.h>

namespace traind::fake_gpu {

// Makes that GPU the thread's current one, and the only one that the process
// may use: on any other, CUDA would make a context that no plan counts.
c10::Device OpenRuntime(int index);

// The same bytes as a storage of the CPU.
c10::Storage OnHost(const c10::Storage& storage);

}  // namespace traind::fake_gpu

#endif  // TESTS_FAKE_GPU_RUNTIME_H_
