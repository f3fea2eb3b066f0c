#include "worker/train/train_state.h"

#include "common/testing/test_util.h"

namespace traind {
namespace {

absl::Status Add(TrainState& state, bool skipped = false) {
  v1::StepMetrics metrics;
  metrics.set_tokens(10);
  metrics.set_step_seconds(1);
  metrics.set_skipped(skipped);
  return state.AddStep(metrics, /*rows=*/2, std::vector{state.step()});
}

TEST(TrainStateTest, AJobIsFinishedOnlyOnceItsLastStepIsReported) {
  TrainState state;
  state.SetTotalSteps(2);
  ASSERT_OK(Add(state));
  EXPECT_EQ(state.TakeUnreportedStep().step(), 1);
  ASSERT_OK(Add(state));
  TrainState resumed(state.manifest());
  EXPECT_FALSE(resumed.finished());
  EXPECT_EQ(resumed.TakeUnreportedStep().step(), 2);
  EXPECT_TRUE(resumed.finished());
  EXPECT_EQ(resumed.summary().tokens(), 20);
  EXPECT_EQ(resumed.manifest().rows(), 4);
}

TEST(TrainStateTest, ANewLengthStretchesOnlyTheRestOfTheSchedule) {
  TrainState state;
  state.SetTotalSteps(10);
  for (int step = 0; step < 4; ++step) ASSERT_OK(Add(state));
  state.SetTotalSteps(16);
  EXPECT_EQ(state.schedule_steps(), 10);
  EXPECT_EQ(state.SchedulePosition(4), 4);
  EXPECT_EQ(state.SchedulePosition(10), 7);
  EXPECT_EQ(state.SchedulePosition(16), 10);
}

TEST(TrainStateTest, OnlyTenSkippedStepsInARowAreAFailure) {
  TrainState state;
  state.SetTotalSteps(100);
  for (int step = 1; step < 20; ++step)
    ASSERT_OK(Add(state, /*skipped=*/step != 10));
  EXPECT_THAT(Add(state, /*skipped=*/true), FailsWith("since step 11;"));
  EXPECT_EQ(state.manifest().stream().skipped().positions_size(), 19);
}

}  // namespace
}  // namespace traind
