// Tests how users share the slots, and what a queued job says about its wait.

#include <random>
#include <set>

#include "server/scheduler/test_rig.h"
#include "server/scheduler/wait_reasons.h"

namespace traind {
namespace {

using testing::ElementsAre;
using v1::Job;

class SharingTest : public SchedulerRig {
 protected:
  void ExpectReason(const std::string& id, const std::string& reason) {
    Job job;
    EXPECT_TRUE(Eventually([&] {
      scheduler_->ExplainWait(job = Get(id));
      return job.wait_reason() == reason;
    })) << job.wait_reason();
  }
  // Lets the gang's job use its slots for this long, and then succeed.
  void Use(int gang, int seconds) {
    const std::string id = launcher_.Await(gang).request.job_id;
    Await(id, Job::STARTING);
    seconds_ += seconds;
    Succeed(launcher_.Await(gang));
    Await(id, Job::SUCCEEDED);
  }
};

TEST_F(SharingTest, TheUserWhoHasUsedLeastGoesFirstAndPreemptsNoEqual) {
  Start({.slots = 1});
  Submit(1);
  const std::string second = Submit(1);
  const std::string other = Submit(1, "", "bob");
  const std::string last = Submit(1, "", "bob");
  Use(0, 10);
  EXPECT_EQ(launcher_.Await(1).request.job_id, other);
  ExpectReason(second, "it needs 1 slot, with 0 of 1 free; job " + last +
                           " is next, as bob has used no more than ann");
  seconds_ += 11;
  ExpectReason(second, "it needs 1 slot, with 0 of 1 free; it is next");
  EXPECT_THAT(scheduler_->TakeSnapshot(5).next, ElementsAre(second, last));
  EXPECT_EQ(launcher_.Await(1).terminations, 0);
  Succeed(launcher_.Await(1));
  EXPECT_EQ(launcher_.Await(2).request.job_id, second);
}

TEST_F(SharingTest, AJobThatGrowsTakesNoSlotsFromAnEqual) {
  Start();
  const std::string grown = Submit(1);
  Await(Submit(1, "", "bob"), Job::STARTING);
  Unwrap(Resume(grown, 2));
  SaveWhenTold(launcher_.Await(0));
  ExpectReason(grown, "it needs 2 slots, with 1 of 2 free; it is next");
  EXPECT_EQ(launcher_.Await(1).terminations, 0);
}

TEST_F(SharingTest, UsageAndPlacesSurviveARestart) {
  on_cluster_ = true;
  Start({.slots = 1});
  Submit(1);
  Use(0, 10);
  Await(Submit(1), Job::STARTING);
  const std::string own = Submit(1);
  const std::string other = Submit(1, "", "bob");
  scheduler_->Stop();
  scheduler_.reset();
  Start({.slots = 1});
  ExpectReason(other, "it needs 1 slot, with 0 of 1 free; it is next");
  EXPECT_THAT(scheduler_->TakeSnapshot(5).next, ElementsAre(other, own));
  EXPECT_EQ(launcher_.Await(1).terminations, 0);
}

TEST_F(SharingTest, AUsersLimitHoldsBackOnlyThatUser) {
  ASSERT_OK(policy_.AddUserSlots("2"));
  ASSERT_OK(policy_.AddUserSlots("bob=3"));
  Start({.slots = 4});
  EXPECT_THAT(scheduler_->Submit("ann", Request(3)).status(),
              FailsWith("--user-slots for ann is 2"));
  const std::string first = Submit(1);
  const std::string large = Submit(2);
  const std::string small = Submit(1);
  Await(Submit(3, "", "bob"), Job::STARTING);
  ExpectReason(large, "ann may use 2 slots, and is using 1");
  ExpectReason(small,
               "ann may use 2 slots, and job " + large + " is ahead of it");
  EXPECT_THAT(Resume(first, 3).status(), FailsWith("--user-slots"));
  Succeed(launcher_.Await(1));
  Succeed(launcher_.Await(0));
  Await(large, Job::STARTING);
  EXPECT_EQ(Get(small).state(), Job::QUEUED);
  for (const char* bad : {"", "=2", "ann=", "ann", "-1", "ann=2=3"})
    EXPECT_THAT(Policy().AddUserSlots(bad), FailsWith("expected N or USER=N"));
}

TEST_F(SharingTest, AUsersLimitHoldsWhileThatUsersPreemptedJobSaves) {
  ASSERT_OK(policy_.AddUserSlots("1"));
  Start({.slots = 3});
  Await(Submit(1), Job::STARTING);
  const std::string urgent = Submit(1, "priority: 1");
  Await(Submit(1, "", "bob"), Job::STARTING);
  ExpectReason(urgent, "other jobs are saving, and will leave it their slots");
  SaveWhenTold(launcher_.Await(0));
  Await(urgent, Job::STARTING);
}

TEST_F(SharingTest, OnlyTheAdminGoesAboveTheHighestPriority) {
  policy_.max_priority = 5;
  Start({.slots = 1});
  EXPECT_THAT(
      scheduler_->Submit("ann", Request(1, "priority: 2147483647")).status(),
      FailsWith("priority: is 2147483647, and the coordinator's "
                "--max-priority is 5"));
  Await(Submit(1, "priority: 5"), Job::STARTING);
  const std::string urgent = Submit(1, "priority: 6", "admin");
  SaveWhenTold(launcher_.Await(0));
  Await(urgent, Job::STARTING);
  ExpectReason(Submit(1), "it needs 1 slot, with 0 of 1 free; job " +
                              launcher_.Await(0).request.job_id +
                              " is next, as it has a higher priority");
  Job stored_earlier = Get(urgent);
  stored_earlier.set_owner("ann");
  EXPECT_EQ(policy_.PriorityOf(stored_earlier), 5);
}

TEST(WaitReasonsTest, GoesByTheCappedPriority) {
  const Policy policy{.max_priority = 5};
  WaitReasons reasons(/*slots=*/1, policy);
  reasons.Publish(
      {.next = Queue::Entry{.id = "n", .owner = "admin", .priority = 6}},
      {{"bob", 1}}, absl::Now());
  Job job;
  job.set_owner("ann");
  job.mutable_spec()->set_priority(9);
  job.mutable_spec()->mutable_resources()->set_ranks(1);
  EXPECT_THAT(reasons.Explain(job), testing::EndsWith("a higher priority"));
}

TEST_F(SharingTest, AJobSaysWhenItsRestartIsDue) {
  Start();
  const std::string id = Submit(1);
  launcher_.Await(0).Exit(0, SIGSEGV);
  launcher_.Await(1).Exit(0, SIGSEGV);
  ExpectReason(id, "it starts again in 2s");
}

TEST(UsageTest, CountsSlotSecondsAndHalvesThemEachWeek) {
  Usage usage;
  absl::Time now = absl::UnixEpoch();
  usage.Advance(now += absl::Seconds(10), {{"ann", 4}});
  usage.Advance(now += Usage::kHalfLife, {});
  usage.Advance(now - absl::Hours(1), {{"ann", 4}});
  EXPECT_DOUBLE_EQ(usage.Of("ann"), 20);
  EXPECT_EQ(usage.Of("bob"), 0);
}

// Runs random jobs of one priority to their ends, a round at a time.
TEST(FairQueueTest, KeepsTheLimitsStarvesNoJobAndPreemptsOnlyForANewPlace) {
  std::mt19937 random(7);
  for (int trial = 0; trial < 300; ++trial) {
    const int slots = 1 + random() % 8;
    const Policy policy{.user_slots = static_cast<int>(1 + random() % slots)};
    Queue queue;
    Usage usage;
    std::map<std::string, int> rounds_left;
    std::map<std::string, Queue::Entry> running;
    std::set<std::string> placed;
    for (int round = 0; round < 30 || queue.size() > 0; ++round) {
      ASSERT_LT(round, 30 * 6);
      if (round < 30) {
        const std::string id = absl::StrCat(round);
        queue.Put(
            {.id = id,
             .owner = absl::StrCat(random() % 3),
             .turn = round,
             .ranks = static_cast<int>(1 + random() % policy.user_slots)});
        rounds_left[id] = 1 + random() % 5;
      }
      auto stopped = std::exchange(running, {});
      SlotsByUser in_use;
      int used = 0;
      bool has_new_place = false;
      for (Queue::Entry entry : queue.Choose(slots, policy, usage).entitled) {
        ASSERT_LE(used += entry.ranks, slots);
        ASSERT_LE(in_use[entry.owner] += entry.ranks, policy.user_slots);
        has_new_place |= entry.holds_place && placed.insert(entry.id).second;
        stopped.erase(entry.id);
        entry.has_ranks = true;
        queue.Put(entry);
        if (--rounds_left[entry.id] > 0) {
          running[entry.id] = entry;
        } else {
          queue.Remove(entry.id);
        }
      }
      for (auto& [id, entry] : stopped) {
        ASSERT_TRUE(has_new_place && !entry.holds_place) << trial;
        entry.has_ranks = false;
        queue.Put(entry);
      }
      usage.Advance(absl::FromUnixSeconds(round + 1), in_use);
    }
  }
}

}  // namespace
}  // namespace traind
