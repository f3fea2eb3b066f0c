#include "worker/train/verdict.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

namespace traind {
namespace {

using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class VerdictTest : public testing::Test {
 protected:
  VerdictTest() {
    spec_.mutable_trainer()->set_learning_rate(2e-5);
    spec_.mutable_trainer()->mutable_optimizer()->set_type("adamw");
    spec_.mutable_replay()->mutable_fraction()->set_number_value(0.05);
    summary_.set_first_loss(3);
    summary_.set_last_loss(1);
  }

  v1::HeldOutLoss& loss() { return (*summary_.mutable_eval())["a"]; }

  std::string Judge(double before, double after) {
    loss().set_before(before);
    loss().set_after(after);
    loss().set_perplexity_before(std::exp(before));
    loss().set_perplexity_after(std::exp(after));
    WriteVerdicts(spec_, facts_, summary_);
    return loss().verdict();
  }

  v1::JobSpec spec_;
  // A uniform guess has the loss 10.8.
  VerdictFacts facts_{.vocab_size = 49152,
                      .hidden_size = 576,
                      .passes = 2,
                      .sets = {{"a", {100, 3, true}}}};
  v1::Summary summary_;
};

TEST_F(VerdictTest, OnlyARealGainIsLearnedAndEveryOtherResultNamesAKey) {
  EXPECT_EQ(Judge(3, 1.1), "learned");
  EXPECT_THAT(summary_.advice(), IsEmpty());
  summary_.set_last_loss(3);
  EXPECT_EQ(Judge(3, 2.99), "barely changed");
  EXPECT_THAT(summary_.advice(),
              ElementsAre(HasSubstr("raise trainer.epochs")));
  EXPECT_EQ(Judge(3, 4), "worse");
  EXPECT_THAT(summary_.advice(),
              ElementsAre(HasSubstr("lower trainer.learning_rate")));
  // The loss has fallen here.
  spec_.mutable_trainer()->set_learning_rate(2e4);
  EXPECT_EQ(Judge(12, 10.8), "no better than a guess");
  EXPECT_THAT(summary_.advice(),
              ElementsAre(HasSubstr("lower trainer.learning_rate")));
}

TEST_F(VerdictTest, WrongAnswersCountOnlyIfTheyAreShort) {
  loss().set_example_accuracy(0.5);
  EXPECT_EQ(Judge(5, 0.29), "loss fell, but 50% of the answers are wrong");
  facts_.sets["a"].trained_tokens = 200;
  EXPECT_EQ(Judge(5, 0.29), "learned");
}

TEST_F(VerdictTest, OverfittingOverlapAndATinySetQualifyIt) {
  summary_.set_last_loss(0.1);
  EXPECT_EQ(Judge(3, 4), "worse; overfitted");
  EXPECT_THAT(summary_.advice(),
              ElementsAre(ContainsRegex("lower trainer.epochs.*keep_best")));
  facts_.passes = 1;
  EXPECT_EQ(Judge(3, 2), "learned");
  facts_.passes = 3;
  facts_.least_loss = 1;
  facts_.sets["a"].examples = 4;
  summary_.set_last_loss(1);
  NoteCopies("a", 2, summary_);
  for (int again = 0; again < 2; ++again) {
    EXPECT_EQ(
        Judge(3, 1.2),
        "learned; overfitted; only 4 examples; overlaps the training data");
    EXPECT_EQ(summary_.advice_size(), 3);
  }
}

TEST_F(VerdictTest, PreferencesMustBeWon) {
  spec_.mutable_trainer()->mutable_objective()->set_type("dpo");
  loss().set_reward_accuracy(0.4);
  EXPECT_EQ(Judge(0.69, 0.6), "loss fell, but no preference learned");
  loss().set_reward_accuracy(0.7);
  EXPECT_EQ(Judge(0.69, 0.6), "learned");
}

TEST_F(VerdictTest, ForgettingNamesTheReplayKeyThatTheJobHas) {
  loss().set_replayed(true);
  EXPECT_EQ(Judge(1, 1.004), "kept");
  EXPECT_THAT(summary_.advice(),
              ElementsAre(HasSubstr("judged by its training loss. That fell")));
  EXPECT_EQ(Judge(1, 1.5), "forgotten");
  EXPECT_THAT(summary_.advice(1), HasSubstr("raise replay.fraction from 0.05"));
  v1::ReplaySpec& replay = *spec_.mutable_replay();
  replay.mutable_fraction()->set_string_value("auto");
  replay.set_max_forgetting(0.1);
  EXPECT_EQ(Judge(1, 1.05), "forgotten within the budget");
  Judge(1, 1.5);
  EXPECT_THAT(summary_.advice(1), HasSubstr("raise replay.max_fraction"));
  replay.clear_fraction();
  replay.set_epochs(1);
  Judge(1, 1.5);
  EXPECT_THAT(summary_.advice(1), HasSubstr("raise replay.epochs"));
}

TEST_F(VerdictTest, WithoutHeldOutDataTheTrainingLossDecides) {
  facts_.sets.clear();
  for (const auto& [last, finding] :
       {std::pair(10.8, "no better than a uniform guess; lower trainer"),
        {5, "rose from 3 to 5; lower trainer.learning_rate"},
        {2.95, "barely changed"},
        {1, "fell from 3 to 1"}}) {
    summary_.set_last_loss(last);
    WriteVerdicts(spec_, facts_, summary_);
    EXPECT_THAT(summary_.advice(), ElementsAre(HasSubstr(finding)));
  }
}

}  // namespace
}  // namespace traind
