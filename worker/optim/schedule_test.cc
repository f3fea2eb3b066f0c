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
}

}  // namespace
}  // namespace traind
