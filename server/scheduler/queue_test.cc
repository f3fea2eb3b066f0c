#include <random>
#include "server/scheduler/test_rig.h"

namespace traind {
namespace {

using testing::HasSubstr;
using v1::Job;
using QueueTest = SchedulerRig;

TEST_F(QueueTest, GangsStartWholeAndInOrder) {
  Start();
  const std::string first = Submit(1);
  const std::string second = Submit(2);
  Await(first, Job::STARTING);
  Await(second, Job::QUEUED);
  Succeed(launcher_.Await(0));
  EXPECT_EQ(Await(first, Job::SUCCEEDED).summary().parameters(), 7);
  EXPECT_EQ(Await(second, Job::STARTING).ranks(1).pid(), 101);
  EXPECT_THAT(scheduler_->Submit("ann", Request(3)).status(),
              FailsWith("the coordinator has 2 slots"));
}

TEST_F(QueueTest, ASmallJobFillsAGapAndGivesItUpToALargeOne) {
  Start();
  Submit(1);
  const std::string large = Submit(2);
  const std::string small = Submit(1);
  Await(small, Job::STARTING);
  Succeed(launcher_.Await(0));
  SaveWhenTold(launcher_.Await(1));
  Await(large, Job::STARTING);
  EXPECT_THAT(Await(small, Job::QUEUED).message(),
              HasSubstr("preempted by job " + large));
}

TEST_F(QueueTest, AHigherPriorityPreemptsNoMoreThanItNeeds) {
  Start();
  Submit(1);
  const std::string preempted = Submit(1);
  const std::string later = Submit(1);
  Await(preempted, Job::STARTING);
  const std::string urgent = Submit(1, "priority: 1");
  SaveWhenTold(launcher_.Await(1));
  Await(urgent, Job::STARTING);
  EXPECT_EQ(launcher_.Await(0).terminations, 0);
  Succeed(launcher_.Await(2));
  EXPECT_EQ(Await(preempted, Job::STARTING).restarts(), 0);
  EXPECT_EQ(Get(later).state(), Job::QUEUED);
}

TEST_F(QueueTest, IsBoundedAndARepeatedRequestGivesTheSameJob) {
  Start();
  v1::SubmitJobRequest request = Request(2);
  request.set_request_id("once");
  const std::string id = Unwrap(scheduler_->Submit("ann", request)).id();
  EXPECT_NE(Unwrap(scheduler_->Submit("bob", request)).id(), id);
  for (int i = 0; i < 4; ++i) Submit(1);
  EXPECT_TRUE(absl::IsResourceExhausted(
      scheduler_->Submit("ann", Request(1)).status()));
  EXPECT_EQ(Unwrap(scheduler_->Submit("ann", request)).id(), id);
}

TEST_F(QueueTest, APausedJobFreesItsSlotsAndResumesAtTheBack) {
  Start();
  const std::string paused = Submit(2);
  const std::string other = Submit(2);
  Await(paused, Job::STARTING);
  EXPECT_EQ(Unwrap(scheduler_->Pause(paused)).state(), Job::PAUSING);
  EXPECT_THAT(Resume(paused, 0).status(), FailsWith("is PAUSING"));
  SaveWhenTold(launcher_.Await(0));
  EXPECT_TRUE(Await(paused, Job::PAUSED).ranks().empty());
  Await(other, Job::STARTING);
  EXPECT_THAT(Resume(paused, 3).status(), FailsWith("has 2 slots"));
  EXPECT_EQ(Unwrap(Resume(paused, 1)).state(), Job::QUEUED);
  Succeed(launcher_.Await(1));
  EXPECT_EQ(launcher_.Await(1).terminations, 0);
  const Job resumed = Await(paused, Job::STARTING);
  EXPECT_EQ(resumed.ranks_size(), 1);
  EXPECT_FALSE(resumed.spec().trainer().shard_optimizer());
}

TEST_F(QueueTest, AJobThatCannotStartStallsNoOther) {
  Start();
  Submit(2);
  const std::string blocked = Submit(2);
  const std::string next = Submit(2);
  Write(Get(blocked).output_dir(), "a file in its folder's place");
  Succeed(launcher_.Await(0));
  EXPECT_THAT(Await(blocked, Job::FAILED).message(), HasSubstr("is a file"));
  Await(next, Job::STARTING);
}

TEST(EntitlementTest, NoJobIsHeldUpByALaterOne) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    const int slots = 1 + random() % 8;
    Queue queue;
    std::vector<Queue::Entry> before;
    for (int turn = 0; turn < 12; ++turn) {
      queue.Put({.id = absl::StrCat(turn),
                 .priority = -turn / 3,
                 .turn = turn,
                 .ranks = static_cast<int>(1 + random() % slots)});
      const std::vector<Queue::Entry> after =
          queue.Choose(slots, Policy(), Usage()).entitled;
      int used = 0;
      for (const Queue::Entry& entry : after) used += entry.ranks;
      ASSERT_LE(used, slots);
      ASSERT_EQ(after.at(0).id, "0");
      for (size_t i = 0; i < before.size(); ++i)
        ASSERT_EQ(after.at(i).id, before[i].id);
      before = after;
    }
  }
}

}  // namespace
}  // namespace traind
