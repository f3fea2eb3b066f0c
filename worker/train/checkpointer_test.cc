#include "worker/train/checkpointer.h"

#include "common/testing/test_util.h"

namespace traind {
namespace {

using std::chrono::minutes;

class CheckpointerTest : public testing::Test {
 protected:
  Checkpointer Make(int every_steps) {
    v1::CheckpointSpec spec;
    spec.set_every("30m");
    if (every_steps > 0) spec.set_every_steps(every_steps);
    const auto note = [this](const char* call) {
      calls_ += call;
      return status_;
    };
    return {spec,
            {.begin = [=](bool overlap) { return note(overlap ? "b" : "B"); },
             .written = [this] { return written_; },
             .publish = [=] { return note("p"); },
             .now = [this] { return now_; }}};
  }

  // Returns the calls that the step led to.
  std::string Step(Checkpointer& checkpointer, bool last = false) {
    EXPECT_EQ(checkpointer.AfterStep(++step_, checkpointer.Poll(), last),
              status_);
    return std::exchange(calls_, "");
  }

  std::string calls_;
  absl::Status status_;
  bool written_ = false;
  Checkpointer::Clock::time_point now_;
  int64_t step_ = 0;
};

TEST_F(CheckpointerTest,
       ACheckpointIsPublishedAtTheFirstStepThatFindsItWritten) {
  Checkpointer checkpointer = Make(/*every_steps=*/0);
  now_ += minutes(29);
  EXPECT_EQ(Step(checkpointer), "");
  now_ += minutes(1);
  EXPECT_EQ(Step(checkpointer), "b");
  EXPECT_EQ(Step(checkpointer), "");
  written_ = true;
  EXPECT_EQ(Step(checkpointer), "p");
  EXPECT_EQ(Step(checkpointer), "");
}

TEST_F(CheckpointerTest, ANewCheckpointWaitsForThePendingOne) {
  Checkpointer checkpointer = Make(/*every_steps=*/2);
  for (const char* expected : {"", "b", "", "pb"})
    EXPECT_EQ(Step(checkpointer), expected);
  EXPECT_EQ(Step(checkpointer, /*last=*/true), "pBp");
}

TEST_F(CheckpointerTest, ASaveThatFailsIsNotPublished) {
  Checkpointer checkpointer = Make(/*every_steps=*/0);
  status_ = Failure("the disk is full");
  EXPECT_EQ(Step(checkpointer, /*last=*/true), "B");
}

}  // namespace
}  // namespace traind
