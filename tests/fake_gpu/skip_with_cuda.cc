#include <gtest/gtest.h>

namespace traind::fake_gpu {
namespace {

struct SkipAll : testing::Environment {
  void SetUp() override {
    GTEST_SKIP() << "A LibTorch with CUDA takes pinned memory from the real "
                    "driver, so the fake GPU needs FLAVOR=cpu.";
  }
};

// GoogleTest registers its tests in the same way.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
[[maybe_unused]] const testing::Environment* const kSkipAll =
    testing::AddGlobalTestEnvironment(new SkipAll);

}  // namespace
}  // namespace traind::fake_gpu
