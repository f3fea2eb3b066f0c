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

TEST(ScheduleTest, WarmupStepsAreThatFractionOfTheStepsForEveryType) {
  for (const char* type : {"constant", "linear", "cosine", "wsd",
                           "infinite_cosine", "infinite_inverse_sqrt"}) {
    v1::TrainerSpec by_steps;
    by_steps.set_learning_rate(1);
    v1::ScheduleSpec& schedule = *by_steps.mutable_schedule();
    schedule.set_type(type);
    schedule.set_min_learning_rate(0.1);
    schedule.set_constant_learning_rate(0.5);
    schedule.set_decay_fraction(0.2);
    schedule.set_cooldown_fraction(0.25);
    schedule.set_timescale(1);
    v1::TrainerSpec by_share = by_steps;
    schedule.set_warmup_steps(7);
    by_share.mutable_schedule()->set_warmup_fraction(7.0 / 50);
    by_share.mutable_schedule()->set_constant_fraction(0.65 - 7.0 / 50);
    for (int step = 1; step <= 50; ++step) {
      EXPECT_NEAR(LearningRate(by_steps, step, 50),
                  LearningRate(by_share, step, 50), 1e-12)
          << type << " " << step;
    }
    // The job may be shorter than its warm-up, or than all its phases.
    EXPECT_DOUBLE_EQ(LearningRate(by_steps, 5, 5), 5.0 / 7) << type;
    for (const int total : {7, 8}) {
      EXPECT_EQ(LearningRate(by_steps, 7, total), 1) << type;
      EXPECT_GE(LearningRate(by_steps, total, total), 0.1 - 1e-12) << type;
    }
  }
}

// tests/parity/check_schedules.py compares whole jobs with Transformers itself.
TEST(ScheduleTest, TheConventionOfTransformersCountsFromZeroAndRoundsUp) {
  v1::TrainerSpec trainer;
  trainer.set_learning_rate(1);
  v1::ScheduleSpec& schedule = *trainer.mutable_schedule();
  schedule.set_convention("transformers");
  schedule.set_warmup_fraction(0.11);
  schedule.set_decay_fraction(0.4);
  const auto rate = [&](const char* type, int step) {
    schedule.set_type(type);
    return LearningRate(trainer, step, 10);
  };
  for (const char* type : {"constant", "linear", "cosine", "wsd"}) {
    EXPECT_EQ(rate(type, 1), 0);
    EXPECT_EQ(rate(type, 2), 0.5);
    EXPECT_EQ(rate(type, 3), 1);
  }
  EXPECT_EQ(rate("constant", 10), 1);
  EXPECT_DOUBLE_EQ(rate("linear", 10), 0.125);
  EXPECT_NEAR(rate("cosine", 10), 0.0380602337, 1e-10);
  schedule.set_min_learning_rate(0.2);
  EXPECT_DOUBLE_EQ(rate("cosine", 7), 0.6);
  EXPECT_DOUBLE_EQ(rate("wsd", 1), 0.2);
  EXPECT_DOUBLE_EQ(rate("wsd", 7), 1);
  EXPECT_NEAR(rate("wsd", 8), 0.8828427125, 1e-10);
}

}  // namespace
}  // namespace traind
