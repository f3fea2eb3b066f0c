#include "kernels/cpu/strip_queue.h"

#include <gtest/gtest.h>

#include <optional>
#include <random>
#include <set>
#include <vector>

namespace traind::kernels::cpu {
namespace {

// Workers of very different speeds take turns at random.
TEST(StripQueueTest, EveryElementGetsItsSlicesOnceAndInOrder) {
  std::mt19937 random;
  int stolen = 0;
  for (int trial = 0; trial < 200; ++trial) {
    const auto up_to = [&](int most) -> int { return 1 + random() % most; };
    const int rows = up_to(600), columns = up_to(4), slices = up_to(5);
    const int workers = up_to(4);
    StripQueue queue({{rows, 6, up_to(3)}, {columns, 1, up_to(5)}}, slices,
                     6 * up_to(8), workers);
    // For each element, the slices that are done.
    std::vector<int> done(rows * columns);
    const auto for_each_element = [&](const Strip& strip, auto visit) {
      for (int64_t row = strip.rows.first; row < strip.rows.end(); ++row) {
        for (int64_t i = strip.columns.first; i < strip.columns.end(); ++i)
          visit(done[row * columns + i]);
      }
    };
    std::vector<std::optional<Strip>> running(workers);
    std::set<int> ended;
    while (std::ssize(ended) < workers) {
      const int worker = up_to(up_to(workers)) - 1;
      if (ended.contains(worker)) continue;
      std::optional<Strip>& strip = running[worker];
      if (strip) for_each_element(*strip, [](int& count) { ++count; });
      strip = queue.Next(worker);
      if (!strip) {
        ended.insert(worker);
        continue;
      }
      stolen += strip->block_owner != worker;
      for_each_element(*strip, [&](int count) {
        ASSERT_EQ(count, strip->slice) << "trial " << trial;
      });
      // A worker's memory for sums serves one block at a time.
      for (const std::optional<Strip>& other : running) {
        if (!other || other->block_owner != strip->block_owner) continue;
        ASSERT_EQ(other->block_row, strip->block_row);
        ASSERT_EQ(other->columns.first, strip->columns.first);
      }
    }
    ASSERT_EQ(std::ranges::count(done, slices), rows * columns) << trial;
  }
  EXPECT_GT(stolen, 100);
}

}  // namespace
}  // namespace traind::kernels::cpu
