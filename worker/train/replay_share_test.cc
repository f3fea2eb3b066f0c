#include "worker/train/replay_share.h"

#include <gtest/gtest.h>

#include <cmath>

namespace traind {
namespace {

v1::ReplaySpec Replay(double budget) {
  v1::ReplaySpec replay;
  replay.set_max_forgetting(budget);
  replay.set_min_fraction(0.01);
  replay.set_max_fraction(0.5);
  return replay;
}

TEST(ReplayShareTest, ToHoldTheBudgetItSettlesJustWithinItOrAtABound) {
  // Forgetting is `harm` over the share.
  const auto settle = [&](double harm) {
    double share = 0.1;
    for (int i = 0; i < 20; ++i)
      share = ShareToHoldBudget(Replay(0.1), share, harm / share);
    return share;
  };
  EXPECT_GT(settle(0.02), 0.2);
  EXPECT_LT(settle(0.02), 0.26);
  EXPECT_EQ(settle(1), 0.5);
  EXPECT_EQ(settle(-1), 0.01);
}

struct Outcome {
  double forgetting, mean_share;
};

// Forgetting follows 0.02 over the share with a delay, and is `excess` times
// higher at the start of the job.
Outcome Simulate(double budget, double excess, int interval, bool to_the_end) {
  constexpr int kSteps = 200;
  v1::ForgettingCurve curve;
  Outcome outcome{0, 0};
  double share = 0.4;
  for (int step = 1; step <= kSteps; ++step) {
    const double level = 0.02 / share * (1 + excess * (kSteps - step) / kSteps);
    outcome.forgetting = std::lerp(outcome.forgetting, level, 0.1);
    outcome.mean_share += share / kSteps;
    if (step % interval != 0) continue;
    ExtendCurve(step, outcome.forgetting, kSteps, curve);
    share = to_the_end
                ? ShareToEndWithinBudget(Replay(budget), share, curve, kSteps)
                : ShareToHoldBudget(Replay(budget), share, outcome.forgetting);
  }
  EXPECT_LE(curve.points_size(), 2 + kSteps / interval / 3);
  return outcome;
}

TEST(ReplayShareTest, TheJobEndsJustWithinItsBudgetAtAnyInterval) {
  for (const double budget : {0.06, 0.1, 0.3}) {
    for (const double excess : {0, 1}) {
      for (const int interval : {1, 10, 20}) {
        const double forgetting =
            Simulate(budget, excess, interval, true).forgetting;
        EXPECT_LE(forgetting, budget) << excess << " " << interval;
        EXPECT_GT(forgetting, 0.6 * budget) << excess << " " << interval;
      }
    }
  }
}

TEST(ReplayShareTest, ForgettingThatWillPassCostsLessReplay) {
  EXPECT_LT(Simulate(0.1, 2, 10, true).mean_share,
            0.95 * Simulate(0.1, 2, 10, false).mean_share);
}

}  // namespace
}  // namespace traind
