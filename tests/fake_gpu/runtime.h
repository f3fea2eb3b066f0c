// Registers the fake GPU with LibTorch as its PrivateUse1 device.
#ifndef TESTS_FAKE_GPU_RUNTIME_H_
#define TESTS_FAKE_GPU_RUNTIME_H_

#include <c10/core/Device.h>
#include <c10/core/Storage.h>

namespace traind::fake_gpu {

// Makes GPU `index` the thread's current device, and the only one that the
// process may use. On any other, real CUDA would create a context that the
// memory plan does not count.
c10::Device OpenRuntime(int index);

// Returns a CPU storage that shares the device storage's bytes.
c10::Storage OnHost(const c10::Storage& storage);

}  // namespace traind::fake_gpu

#endif  // TESTS_FAKE_GPU_RUNTIME_H_
