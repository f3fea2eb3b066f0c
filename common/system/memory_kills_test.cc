#include "common/system/memory_kills.h"

#include "common/testing/test_util.h"

namespace traind {
namespace {

using MemoryKillsTest = FolderTest;

TEST_F(MemoryKillsTest, CountsOnlyKillsSinceTheStartAndForgetsOldOnes) {
  const auto count = [&](int kills) {
    return Write("vmstat",
                 absl::StrCat("pgfault 77\noom_kill ", kills, "\nswap_ra 9\n"));
  };
  absl::Time now = absl::UnixEpoch();
  MemoryKills kills(now, count(3));
  EXPECT_FALSE(kills.HappenedLately());
  count(4);
  kills.Watch(now += MemoryKills::kLately);
  kills.Watch(now += MemoryKills::kLately / 2);
  EXPECT_TRUE(kills.HappenedLately());
  kills.Watch(now + MemoryKills::kLately);
  EXPECT_FALSE(kills.HappenedLately());
}

}  // namespace
}  // namespace traind
