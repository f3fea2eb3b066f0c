#include <algorithm>
#include <random>
#include <set>

#include "common/testing/test_util.h"
#include "worker/hub/json_file.h"
#include "worker/packing/planner.h"
#include "worker/packing/profile.h"

namespace traind {
namespace {

Lengths LengthsOf(const std::vector<int>& lengths, int row_length) {
  return {[=](int64_t i) { return std::min(lengths.at(i), row_length); },
          std::ssize(lengths)};
}

// Calls check(lengths, row length, recorded run) for each recorded run.
template <typename Check>
void ForEachRecordedRun(Check check) {
  const Json peers =
      Unwrap(ReadJsonObject("worker/packing/testdata/peers.json"));
  ASSERT_EQ(peers["sets"].size(), 4);
  for (const auto& [name, set] : peers["sets"].items()) {
    for (const Json& run : set["runs"]) {
      const int row_length = run["row_length"];
      SCOPED_TRACE(absl::StrCat(name, " at ", row_length));
      check(LengthsOf(set["lengths"], row_length), row_length, run);
    }
  }
}

TEST(ProfileTest, ReproducesLlmFoundrysTables) {
  ForEachRecordedRun(
      [](const Lengths& lengths, int row_length, const Json& run) {
        const Profile profile =
            ProfilePacking(lengths, {row_length, 8, row_length / 100.0});
        EXPECT_EQ(profile.ratio, run["ratio"]);
        ASSERT_EQ(profile.entries.size(), run["profile"].size());
        for (size_t i = 0; i < profile.entries.size(); ++i) {
          const std::vector<double> expected = run["profile"][i];
          EXPECT_EQ(profile.entries[i].ratio, expected[0]);
          EXPECT_NEAR(100 * profile.entries[i].padding, expected[1], 1e-5);
          EXPECT_NEAR(100 * profile.entries[i].waste, expected[2], 1e-5);
        }
      });
}

TEST(ProfileTest, EachRankFindsLlmFoundrysRatioOnItsSlice) {
  ForEachRecordedRun([](const Lengths& lengths, int row_length,
                        const Json& run) {
    for (int rank = 0; rank < 4; ++rank) {
      EXPECT_EQ(
          ProfilePacking(lengths, {row_length, 32, row_length / 100.0, rank, 4})
              .ratio,
          run["four_ranks"][rank]);
    }
  });
}

TEST(ProfileTest, TheDefaultGridFitsShortExamples) {
  const Lengths lengths = LengthsOf(std::vector(5000, 16), 512);
  EXPECT_EQ(ProfilePacking(lengths, {512, 8}).ratio, 32);
}

TEST(ProfileTest, TooFewExamplesForAStepGiveOne) {
  EXPECT_EQ(ProfilePacking(LengthsOf({5}, 512), {512, 8, {}, 1, 2}).ratio, 1);
}

TEST(PlannerTest, DenseNeedsNoMoreRowsThanTrl) {
  ForEachRecordedRun(
      [](const Lengths& lengths, int row_length, const Json& run) {
        const PlanTotals plan = DryRun(Planner(lengths, {row_length, 8}));
        EXPECT_LE(plan.rows, run["trl_rows"]);
        if (lengths.count == 7000) {
          EXPECT_EQ(plan.rows, (plan.tokens + row_length - 1) / row_length);
        }
      });
}

TEST(PackDenselyTest, FillsARowAsWellAsAnySubsetCould) {
  std::mt19937 random(3);
  for (int trial = 0; trial < 3000; ++trial) {
    const int row_length = 2 + random() % 400;
    const int longest = 1 + random() % row_length;
    std::vector<Item> items(1 + random() % 12);
    for (Item& item : items) item.length = 1 + random() % longest;
    std::ranges::sort(items, std::greater(), &Item::length);
    std::set<int> sums = {items[0].length};
    for (size_t i = 1; i < items.size(); ++i) {
      for (const int sum : std::set(sums)) sums.insert(sum + items[i].length);
    }
    ASSERT_EQ(PackDensely(items, row_length, 0)[0].tokens,
              *--sums.upper_bound(row_length))
        << trial;
  }
}

TEST(PlannerTest, AutoLosesNoTokenAndFitsShortExamples) {
  ForEachRecordedRun([](const Lengths& lengths, int row_length, const Json&) {
    const double ratio = ProfilePacking(lengths, {row_length, 8}).ratio;
    const PlanTotals plan = DryRun(Planner(lengths, {row_length, 8, ratio}));
    int64_t tokens = 0;
    for (int64_t i = 0; i < lengths.count; ++i) tokens += lengths.at(i);
    EXPECT_EQ(plan.tokens, tokens);
    // The Alpaca-style set, for which LLM Foundry needs 224.
    if (lengths.count == 1100 && row_length == 512) {
      EXPECT_LE(plan.rows, 70);
    }
  });
}

TEST(PlannerTest, RatioOneIsOneExampleARow) {
  const PlanTotals plan =
      DryRun(Planner(LengthsOf(std::vector(21, 2), 64), {64, 4, 1}));
  EXPECT_EQ(plan.rows, 21);
  EXPECT_EQ(plan.steps, 6);
}

TEST(PlannerTest, TheBacklogIsBoundedAtARatioThatIsTooHigh) {
  Planner planner({[](int64_t) { return 60; }}, {64, 4, 3});
  for (int step = 0; step < 1000; ++step)
    ASSERT_EQ(planner.NextStep().size(), 4);
  EXPECT_LT(planner.state().waiting.size(), 50);
}

TEST(PlannerTest, NoExampleWaitsLong) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 40; ++trial) {
    // A few examples fill no row as well as the rest do.
    const int odd = 129 + random() % 127;
    const int period = 5 + random() % 100;
    const PlanOptions options{256, static_cast<int>(1 + random() % 4),
                              2 + random() % 30 / 10.0};
    Planner planner({[=](int64_t i) { return i % period == 3 ? odd : 128; }},
                    options);
    for (int step = 0; step < 300; ++step) planner.NextStep();
    for (const Row& row : planner.state().waiting) {
      EXPECT_LT(planner.state().position - row.items[0].position,
                24 * *options.ratio * options.rows_per_step)
          << "trial " << trial;
    }
  }
}

TEST(PlannerTest, EveryExampleIsInExactlyOneRowOfOneRank) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    SCOPED_TRACE(trial);
    const int row_length = 2 + random() % 200;
    const int ranks = 1 + random() % 4;
    std::vector<int> lengths(1 + random() % (trial % 10 == 0 ? 3000 : 100));
    const int longest = 1 + random() % row_length;
    for (int& length : lengths) length = 1 + random() % longest;
    PlanOptions options{row_length, static_cast<int>(ranks + random() % 8)};
    if (trial % 4 != 0) options.ratio = 1 + random() % 100 / 10.0;

    const Lengths stream = LengthsOf(lengths, row_length);
    std::vector<int> uses(lengths.size());
    Planner planner(stream, options);
    while (true) {
      Planner restored(stream, options, planner.state());
      const std::vector<Row> rows = planner.NextStep();
      ASSERT_TRUE(restored.NextStep() == rows);
      if (rows.empty()) break;
      ASSERT_LE(rows.size(), options.rows_per_step);
      for (const auto& share : SharesOfRanks(rows, ranks, std::identity())) {
        for (const Row& row : share) {
          int tokens = 0;
          for (const Item& item : row.items) {
            ++uses[item.position];
            tokens += lengths[item.position];
          }
          ASSERT_EQ(row.tokens, tokens);
          ASSERT_LE(tokens, row_length);
        }
      }
    }
    EXPECT_THAT(uses, testing::Each(1));
  }
}

TEST(PlannerTest, RanksGetEvenWorkAndNotEvenRows) {
  // Four full rows, of which the first costs as much as the other three.
  std::vector<Row> rows(4);
  rows[0].Add({0, 9});
  for (int i = 0; i < 9; ++i) rows[1 + i / 3].Add({1 + i, 3});
  const auto square = [](int length) { return length * length; };
  EXPECT_EQ(SharesOfRanks(rows, 2, square)[0], std::vector{rows[0]});
  EXPECT_EQ(SharesOfRanks(rows, 2, square)[1].size(), 3);
}

}  // namespace
}  // namespace traind
