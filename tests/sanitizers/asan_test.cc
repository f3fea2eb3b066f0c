// Shows that --config=asan stops a test at a bad access and at undefined
// behaviour.

#include <gtest/gtest.h>

#include <limits>
#include <vector>

namespace traind {
namespace {

TEST(AsanDeathTest, AWriteBeyondAnAllocationIsFatal) {
  std::vector<int> values(4);
  EXPECT_DEATH(*(values.data() + values.size()) = 1, "heap-buffer-overflow");
}

TEST(AsanDeathTest, ASignedOverflowIsFatal) {
  volatile int largest = std::numeric_limits<int>::max();
  EXPECT_DEATH(largest = largest + 1, "signed integer overflow");
}

}  // namespace
}  // namespace traind
