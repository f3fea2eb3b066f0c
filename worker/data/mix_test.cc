#include "worker/data/mix.h"

#include <gtest/gtest.h>
#include <random>
#include "worker/data/permutation.h"

namespace traind {
namespace {

// New samples are short, and replayed ones long.
int64_t TokensOf(Draw draw) {
  return 1 +
         CombineKeys(draw.branch, draw.count) % (draw.branch == 0 ? 30 : 500);
}

TEST(MixTest, HoldsEachShareWithinOneSampleAndSkipsNoDraw) {
  std::mt19937 random(1);
  for (int round = 0; round < 40; ++round) {
    const bool by_tokens = round % 2 == 1;
    Mix mix(by_tokens);
    int64_t counts[2] = {};
    double share = 0, surplus = 0;
    for (int64_t position = 0; position < 2000; ++position) {
      if (position == 0 || random() % 400 == 0) {
        // As a dry run has, it has looked far ahead.
        if (position > 0) mix.At(position + 500, TokensOf);
        const int64_t billionths = 1 + random() % 900'000'000;
        mix.SetShare(position, billionths);
        share = billionths / 1e9;
        if (!by_tokens) surplus = 0;
      }
      const Draw draw = mix.At(position, TokensOf);
      ASSERT_EQ(draw.count, counts[draw.branch]++);
      surplus += (by_tokens ? TokensOf(draw) : 1) * (draw.branch - share);
      ASSERT_LE(std::abs(surplus), by_tokens ? 500 : 1);
    }
    const int64_t wanted = random() % counts[0];
    const int64_t length = mix.LengthHolding(wanted, TokensOf);
    EXPECT_EQ(length - mix.CountReplayed(length, TokensOf), wanted);
    EXPECT_EQ(mix.At(length, TokensOf).branch, 0);

    Mix restored(by_tokens);
    for (const Mix::Phase& phase : mix.phases())
      restored.SetShare(phase.position, phase.billionths);
    EXPECT_EQ(restored.CountReplayed(2000, TokensOf), counts[1]);
  }
}

}  // namespace
}  // namespace traind
