#include "worker/data/pool.h"

#include <gtest/gtest.h>
#include <random>

namespace traind {
namespace {

TEST(PoolTest, NoDrawIsSkippedOrRepeatedWhenTheWeightsChange) {
  std::mt19937 random(1);
  for (int round = 0; round < 50; ++round) {
    const int sources = 1 + random() % 5;
    Pool pool;
    std::vector<int64_t> next(sources);
    for (int64_t draw = 0; draw < 300; ++draw) {
      if (draw == 0 || random() % 60 == 0) {
        std::vector<int64_t> weights(sources);
        for (int64_t& weight : weights) weight = 1 + random() % 1000;
        pool.SetWeights(draw, weights);
      }
      ASSERT_EQ(pool.CountDraws(draw), next);
      const Draw found = pool.At(draw);
      ASSERT_EQ(found.count, next[found.branch]++);
    }
  }
}

}  // namespace
}  // namespace traind
