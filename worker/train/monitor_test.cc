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
    const Verdict verdict =
        Judge({.sets = {{"new", false, loss}, {"old", true, 10 - 2 * loss}}},
              eval, state);
    verdicts += std::string(verdict.best ? "b" : "-") +
                (verdict.out_of_patience ? "!" : "");
  }
  EXPECT_EQ(verdicts, "bbb-b!");
  eval.set_monitor("old");
  EXPECT_TRUE(
      Judge({.sets = {{"new", false, 9}, {"old", true, 1}}}, eval, state).best);
}

TEST(MonitorTest, AHigherScoreOfAMonitoredTaskIsBetterWhateverTheLoss) {
  v1::EvalSpec eval;
  eval.add_tasks()->set_name("quiz");
  eval.mutable_early_stopping()->set_patience(2);
  EXPECT_EQ(MonitoredTask(eval, /*holds_out_new_data=*/true), "");
  EXPECT_EQ(MonitoredTask(eval, /*holds_out_new_data=*/false), "quiz");
  eval.set_monitor("quiz");
  v1::Manifest state;
  std::string verdicts;
  for (const double share : {0.2, 0.5, 0.5, 0.4}) {
    Evaluation evaluation{.sets = {{"new", false, share}}};
    evaluation.tasks.by_name["quiz"].set_value(share);
    if (verdicts.empty()) NoteStart(evaluation, *state.mutable_summary());
    EXPECT_EQ(GainedNothing(evaluation, eval, state.summary()), share == 0.2);
    const Verdict verdict = Judge(evaluation, eval, state);
    verdicts += verdict.out_of_patience ? "!" : verdict.best ? "b" : "-";
  }
  EXPECT_EQ(verdicts, "bb-!");
}

TEST(MonitorTest, ATaskWinsOverReplayedSetsAndSpendsNoPatienceAtZero) {
  v1::EvalSpec eval;
  eval.add_tasks()->set_name("quiz");
  eval.mutable_early_stopping()->set_patience(2);
  v1::Manifest state;
  std::string verdicts;
  for (const double share : {0.0, 0.0, 0.0, 0.0, 0.1, 0.0, 0.0}) {
    Evaluation evaluation{.sets = {{"old", true, 1.0 * std::ssize(verdicts)}}};
    evaluation.tasks.by_name["quiz"].set_value(share);
    const Verdict verdict = Judge(evaluation, eval, state);
    verdicts += verdict.out_of_patience ? "!" : verdict.best ? "b" : "-";
  }
  EXPECT_EQ(verdicts, "bbbbb-!");
  state.clear_standing();
  EXPECT_FALSE(Judge({}, {}, state).best || state.has_standing());
}

TEST(MonitorTest, ForgettingIsThatOfTheWorstReplayedSet) {
  v1::Summary summary;
  NoteStart({.sets = {{"new", false, 1}, {"a", true, 2}, {"b", true, 4}}},
            summary);
  NoteLatest({.sets = {{"new", false, 9}, {"a", true, 2.5}, {"b", true, 3}}},
             {}, summary);
  EXPECT_EQ(summary.forgetting(), 0.25);
}

}  // namespace
}  // namespace traind
