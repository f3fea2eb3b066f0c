#include "worker/train/monitor.h"

#include <gtest/gtest.h>

namespace traind {
namespace {

TEST(MonitorTest, PatienceCountsFromTheLastGainOfTheNewSets) {
  v1::EvalSpec eval;
  eval.mutable_early_stopping()->set_patience(2);
  eval.mutable_early_stopping()->set_min_delta(0.1);
  v1::Manifest state;
  std::string verdicts;
  for (const double loss : {3.0, 2.95, 2.85, 2.9, 2.8}) {
    const Verdict verdict = Judge(
        {{"new", false, loss}, {"old", true, 10 - 2 * loss}}, eval, state);
    verdicts += std::string(verdict.best ? "b" : "-") +
                (verdict.out_of_patience ? "!" : "");
  }
  EXPECT_EQ(verdicts, "bbb-b!");
  eval.set_monitor("old");
  EXPECT_TRUE(Judge({{"new", false, 9}, {"old", true, 1}}, eval, state).best);
}

TEST(MonitorTest, ForgettingIsThatOfTheWorstReplayedSet) {
  v1::Summary summary;
  NoteStart({{"new", false, 1}, {"a", true, 2}, {"b", true, 4}}, summary);
  NoteLatest({{"new", false, 9}, {"a", true, 2.5}, {"b", true, 3}}, {},
             summary);
  EXPECT_EQ(summary.forgetting(), 0.25);
}

}  // namespace
}  // namespace traind
