#ifndef TESTS_FAKE_GPU_PAGER_H_
#define TESTS_FAKE_GPU_PAGER_H_

#include <memory>

#include "worker/device/pager.h"

namespace traind::fake_gpu {

// Returns a Pager whose transfers finish as late as CUDA streams would allow. A
// buffer holds NaNs while it is being loaded.
std::unique_ptr<Pager> MakePager();

}  // namespace traind::fake_gpu

#endif  // TESTS_FAKE_GPU_PAGER_H_
