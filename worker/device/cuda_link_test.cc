#include <ATen/Context.h>
#include <gtest/gtest.h>

#include "worker/device/device.h"

namespace traind {
namespace {

// If the linker drops libtorch_cuda, CUDA merely looks absent.
TEST(CudaLinkTest, LibTorchHasItsCudaHalf) {
  EXPECT_TRUE(at::globalContext().hasCUDART());
}

TEST(CudaLinkTest, AGpuThatIsNotThereIsAnError) {
  EXPECT_TRUE(
      OpenGpu(100).status().message().starts_with("GPU 100 is unusable"));
}

}  // namespace
}  // namespace traind
