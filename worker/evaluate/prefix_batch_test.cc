#include "worker/evaluate/prefix_batch.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

namespace traind {
namespace {

// Returns the tokens that the one at `place` attends to, with itself.
std::vector<int32_t> ContextOf(const TokenBatch& batch, int64_t place) {
  const int64_t segment = std::ranges::upper_bound(batch.cu_seqlens, place) -
                          batch.cu_seqlens.begin() - 1;
  std::vector<int32_t> context;
  for (const TokenBatch::Prefix& prefix : batch.prefixes) {
    for (int64_t i = 0; i < prefix.count && prefix.segment == segment; ++i)
      context.push_back(batch.tokens[prefix.first + i]);
  }
  for (int64_t i = batch.cu_seqlens[segment]; i <= place; ++i)
    context.push_back(batch.tokens[i]);
  return context;
}

TEST(PrefixBatchTest, EveryTargetSeesExactlyItsOwnSequence) {
  std::mt19937 random(7);
  for (int trial = 0; trial < 200; ++trial) {
    const bool shares = trial % 2 == 0;
    PrefixBatch builder(shares);
    const TokenBatch& batch = builder.batch();
    for (int i = 0; i < 12; ++i) {
      std::vector<int32_t> sequence(2 + random() % 6);
      for (int32_t& token : sequence) token = random() % 4 == 0;
      const size_t scored = 1 + random() % (sequence.size() - 1),
                   first = batch.targets.size();
      const int64_t size = batch.size() + builder.CountNew(sequence);
      builder.Add(sequence, scored);
      ASSERT_EQ(batch.size(), size);
      ASSERT_EQ(batch.targets.size(), first + scored);
      for (size_t j = 0; j < scored; ++j) {
        const int64_t position = sequence.size() - scored + j,
                      place = batch.logit_indices[first + j];
        EXPECT_EQ(batch.targets[first + j], sequence[position]);
        EXPECT_EQ(batch.positions[place], position - 1);
        EXPECT_EQ(ContextOf(batch, place),
                  std::vector(sequence.begin(), sequence.begin() + position));
      }
    }
    EXPECT_TRUE(shares || batch.prefixes.empty());
  }
}

TEST(PrefixBatchTest, ACommonStartRunsOnce) {
  PrefixBatch builder(/*shares=*/true);
  for (const std::vector<int32_t>& sequence : {std::vector{1, 2, 3, 4, 5},
                                               {1, 2, 3, 6, 7},
                                               {1, 2, 3, 8},
                                               {1, 9, 3, 8}})
    builder.Add(sequence, 1);
  EXPECT_EQ(builder.batch().tokens,
            (std::vector<int64_t>{1, 2, 3, 4, 6, 9, 3}));
}

}  // namespace
}  // namespace traind
