#include "worker/dist/collective_error.h"

#include "common/test_util.h"

namespace traind {
namespace {

TEST(CollectiveErrorTest, AFullSharedMemoryIsExplainedAndBlamesNoPeer) {
  const absl::Status full = CollectiveError(
      "NCCL error: unhandled system error\nLast error:\n"
      "Error while creating shared memory segment /dev/shm/nccl-a (size 9)");
  EXPECT_THAT(full, FailsWith("enlarge /dev/shm"));
  EXPECT_FALSE(absl::IsAborted(full));
  EXPECT_EQ(CollectiveError("closed by peer\nframe 0"),
            absl::AbortedError("a collective failed: closed by peer"));
}

}  // namespace
}  // namespace traind
