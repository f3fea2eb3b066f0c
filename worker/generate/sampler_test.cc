
#include <cmath>

#include "common/testing/test_util.h"
#include "worker/generate/sampler.h"

namespace traind {
namespace {

using testing::DoubleNear;
using testing::Pointwise;

// Of tokens whose probabilities are 0.2, 0.5 and 0.3.
std::vector<double> Shares(const SamplerOptions& options) {
  constexpr int kDraws = 20000;
  Sampler sampler(options);
  std::vector<double> shares(3);
  for (int i = 0; i < kDraws; ++i)
    shares[sampler.Next({std::log(0.2f), std::log(0.5f), std::log(0.3f)},
                        {})] += 1.0 / kDraws;
  return shares;
}

auto Near(const std::vector<double>& shares) {
  return Pointwise(DoubleNear(0.015), shares);
}

TEST(SamplerTest, DrawsAsTheOptionsSay) {
  EXPECT_THAT(Shares({}), Near({0, 1, 0}));
  EXPECT_THAT(Shares({.temperature = 1}), Near({0.2, 0.5, 0.3}));
  EXPECT_THAT(Shares({.temperature = 0.5}), Near({4. / 38, 25. / 38, 9. / 38}));
  EXPECT_THAT(Shares({.temperature = 1, .top_k = 2}), Near({0, 0.625, 0.375}));
  EXPECT_THAT(Shares({.temperature = 1, .top_k = 9, .top_p = 0.6}),
              Near({0, 0.625, 0.375}));
  EXPECT_THAT(Shares({.temperature = 1, .top_k = 2, .top_p = 0.6}),
              Near({0, 1, 0}));
  EXPECT_THAT(Shares({.temperature = 1, .top_p = 0}), Near({0, 1, 0}));
}

TEST(SamplerTest, ThePenaltyCountsATokenOnce) {
  Sampler sampler({.repetition_penalty = 2});
  const std::vector<int32_t> history = {0, 0};
  EXPECT_EQ(sampler.Next({3, 2}, history), 1);
  EXPECT_EQ(sampler.Next({5, 2}, history), 0);
  EXPECT_EQ(sampler.Next({-2, -3}, history), 1);
}

}  // namespace
}  // namespace traind
