#include "worker/evaluate/statistics.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <vector>

namespace traind {
namespace {

// Compares two models that agree on 50 examples, and of which only the second
// is right on `wins` more, and only the first on `losses`.
Comparison CompareCounts(int wins, int losses) {
  std::vector<Observation> first(50, {1}), other = first;
  for (int i = 0; i < wins + losses; ++i) {
    first.push_back({i < wins ? 0.0 : 1.0});
    other.push_back({i < wins ? 1.0 : 0.0});
  }
  return Compare(first, other);
}

double BinomialPValue(int wins, int losses) {
  double tail = 0, term = std::pow(0.5, wins + losses);
  for (int k = 0; k <= std::min(wins, losses); ++k) {
    tail += term;
    term *= 1.0 * (wins + losses - k) / (k + 1);
  }
  return std::min(1.0, 2 * tail);
}

TEST(StatisticsTest, AShareHasTheStandardErrorOfAMean) {
  std::vector<Observation> examples(100);
  for (int i = 0; i < 30; ++i) examples[i].total = 1;
  EXPECT_DOUBLE_EQ(MeanOf(examples).value, 0.3);
  EXPECT_NEAR(MeanOf(examples).standard_error, std::sqrt(0.3 * 0.7 / 99),
              1e-12);
  EXPECT_EQ(MeanOf({{{2, 4}}}).standard_error, 0);
}

TEST(StatisticsTest, ThePValueOfRightAndWrongAnswersIsTheBinomials) {
  for (int wins = 0; wins < 60; wins += 3) {
    for (const int losses : {0, 1, 7, 30}) {
      const Comparison comparison = CompareCounts(wins, losses);
      EXPECT_NEAR(comparison.p_value, BinomialPValue(wins, losses),
                  wins + losses <= 20 ? 1e-12 : 3e-3)
          << wins << " " << losses;
      EXPECT_NEAR(comparison.difference.value,
                  (wins - losses) / (50.0 + wins + losses), 1e-12);
    }
  }
  EXPECT_FALSE(CompareCounts(5, 0).beyond_noise());
  EXPECT_TRUE(CompareCounts(6, 0).beyond_noise());
}

TEST(StatisticsTest, LossesOfEquallyGoodModelsVaryAsTheErrorAndThePValueSay) {
  std::mt19937 random(1);
  std::normal_distribution<double> noise;
  constexpr int kTrials = 1000;
  double squares = 0, errors = 0;
  int alarms = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::vector<Observation> first, other;
    for (int i = 0; i < 80; ++i) {
      const double tokens = 1 + random() % 50, difficulty = noise(random);
      first.push_back({tokens * (5 + difficulty + noise(random) / 10), tokens});
      other.push_back({tokens * (5 + difficulty + noise(random) / 10), tokens});
    }
    squares += std::pow(MeanOf(first).value - 5, 2);
    errors += MeanOf(first).standard_error;
    alarms += Compare(first, other).beyond_noise();
  }
  EXPECT_NEAR(errors / kTrials / std::sqrt(squares / kTrials), 1, 0.08);
  EXPECT_NEAR(1.0 * alarms / kTrials, 0.05, 0.02);
}

}  // namespace
}  // namespace traind
