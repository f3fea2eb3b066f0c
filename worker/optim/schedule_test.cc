#include "worker/optim/schedule.h"

#include <gtest/gtest.h>

namespace traind {
namespace {

TEST(ScheduleTest, WarmsUpAndDecays) {
  v1::TrainerSpec trainer;
  trainer.set_learning_rate(3e-4);
  v1::ScheduleSpec& schedule = *trainer.mutable_schedule();
  schedule.set_warmup_fraction(0.01);
  schedule.set_min_learning_rate(3e-5);
  const auto rate = [&](const char* type, int step) {
    schedule.set_type(type);
    return LearningRate(trainer, step, 1000);
  };
  EXPECT_DOUBLE_EQ(rate("cosine", 1), 3e-5);
  EXPECT_DOUBLE_EQ(rate("cosine", 10), 3e-4);
  EXPECT_NEAR(rate("cosine", 160), 2.849928e-4, 1e-10);
  EXPECT_NEAR(rate("cosine", 930), 3.331698e-5, 1e-11);
  EXPECT_DOUBLE_EQ(rate("cosine", 1000), 3e-5);
  EXPECT_DOUBLE_EQ(rate("linear", 340), 2.1e-4);
  EXPECT_DOUBLE_EQ(rate("constant", 1000), 3e-4);
  schedule.set_decay_fraction(0.2);
  EXPECT_DOUBLE_EQ(rate("wsd", 800), 3e-4);
  EXPECT_DOUBLE_EQ(rate("wsd", 900), 1.65e-4);
  EXPECT_DOUBLE_EQ(rate("wsd", 1000), 3e-5);
}

TEST(ScheduleTest, InfiniteFormsCoolDownHoldAndAnneal) {
  v1::TrainerSpec trainer;
  trainer.set_learning_rate(3e-4);
  v1::ScheduleSpec& schedule = *trainer.mutable_schedule();
  schedule.set_warmup_fraction(0.01);
  schedule.set_cooldown_fraction(0.6);
  schedule.set_constant_fraction(0.25);
  schedule.set_constant_learning_rate(1.65e-4);
  schedule.set_min_learning_rate(3e-5);
  schedule.set_timescale(10);
  EXPECT_EQ(LastConstantStep(schedule, 1000), 860);
  for (const auto& [type, cooling] : {std::pair("infinite_cosine", 2.802297e-4),
                                      {"infinite_inverse_sqrt", 2.100351e-4}}) {
    schedule.set_type(type);
    EXPECT_NEAR(LearningRate(trainer, 160, 1000), cooling, 1e-10);
    for (const int step : {610, 860})
      EXPECT_DOUBLE_EQ(LearningRate(trainer, step, 1000), 1.65e-4);
    EXPECT_NEAR(LearningRate(trainer, 930, 1000), 7.035624e-5, 1e-11);
    EXPECT_DOUBLE_EQ(LearningRate(trainer, 1000, 1000), 3e-5);
  }
}

}  // namespace
}  // namespace traind
