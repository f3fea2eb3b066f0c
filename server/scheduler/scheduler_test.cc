#include "server/scheduler/scheduler.h"

#include <array>
#include <atomic>

#include "common/spec/yaml.h"
#include "common/test_util.h"

namespace traind {
namespace {

using v1::Job;

// A launched gang, whose ranks exit when the test says so.
struct Launched {
  GangRequest request;
  std::atomic<bool> terminated = false;
  std::atomic<bool> killed = false;
};

class FakeLauncher : public Launcher {
 public:
  absl::StatusOr<std::unique_ptr<Gang>> Launch(GangRequest request) override {
    Launched& launched = gangs_.at(count_);
    launched.request = std::move(request);
    ++count_;
    return std::make_unique<FakeGang>(launched);
  }

  Launched& Await(int index) {
    EXPECT_TRUE(Eventually([&] { return count_ > index; }));
    return gangs_[index];
  }

 private:
  class FakeGang : public Gang {
   public:
    explicit FakeGang(Launched& launched) : launched_(launched) {}
    int Pid(int rank) const override { return 100 + rank; }
    void Terminate() override { launched_.terminated = true; }
    void Kill() override { launched_.killed = true; }

   private:
    Launched& launched_;
  };

  std::array<Launched, 4> gangs_;
  std::atomic<int> count_ = 0;
};

class SchedulerTest : public FolderTest {
 protected:
  void Start(Scheduler::Options options = {.slots = 2,
                                           .grace = std::chrono::hours(1)}) {
    options.jobs_folder = folder();
    scheduler_.emplace(options, *store_, launcher_);
    ASSERT_OK(scheduler_->Start("address"));
  }
  void TearDown() override { scheduler_->Stop(); }

  absl::StatusOr<Job> Submit(int ranks, const std::string& request_id = "") {
    v1::SubmitJobRequest request;
    *request.mutable_spec() = Unwrap(
        ParseSpec("{model: {from: m}, data: {train: [{path: /a}]}}", "test"));
    request.mutable_spec()->mutable_resources()->set_ranks(ranks);
    request.set_request_id(request_id);
    return scheduler_->Submit(request);
  }

  Job Await(const Job& job, Job::State state) {
    EXPECT_TRUE(Eventually([&] {
      return Unwrap(store_->Get(job.id())).state() == state;
    })) << Job::State_Name(state);
    return Unwrap(store_->Get(job.id()));
  }

  void Succeed(Launched& gang) {
    v1::ReportRequest report;
    report.mutable_summary()->set_parameters(7);
    ASSERT_OK(scheduler_->Report(gang.request.coordinator.token, report));
    for (int rank = gang.request.logs.size(); rank-- > 0;)
      gang.request.on_exit(rank, {});
  }

  void Fail(Launched& gang, int rank, v1::FailureCause cause,
            const char* message) {
    v1::ReportRequest report;
    report.set_rank(rank);
    report.mutable_failure()->set_cause(cause);
    report.mutable_failure()->set_message(message);
    ASSERT_OK(scheduler_->Report(gang.request.coordinator.token, report));
    gang.request.on_exit(rank, {.code = 1});
  }

  std::unique_ptr<JobStore> store_ = Unwrap(JobStore::Open(folder() / "store"));
  FakeLauncher launcher_;
  std::optional<Scheduler> scheduler_;
};

TEST_F(SchedulerTest, GangsStartWholeAndInOrder) {
  Start();
  const Job first = Unwrap(Submit(1));
  const Job second = Unwrap(Submit(2));
  Await(first, Job::STARTING);
  Await(second, Job::QUEUED);
  Succeed(launcher_.Await(0));
  EXPECT_EQ(Await(first, Job::SUCCEEDED).summary().parameters(), 7);
  EXPECT_EQ(Await(second, Job::STARTING).ranks(1).pid(), 101);
  Succeed(launcher_.Await(1));
  EXPECT_THAT(Submit(3).status(), FailsWith("the coordinator has 2 slots"));
}

TEST_F(SchedulerTest, ARepeatedRequestGivesTheSameJob) {
  Start();
  EXPECT_EQ(Unwrap(Submit(2, "once")).id(), Unwrap(Submit(2, "once")).id());
  Succeed(launcher_.Await(0));
}

TEST_F(SchedulerTest, ARanksErrorEndsTheGangAndIsTheJobs) {
  Start();
  const Job job = Unwrap(Submit(2));
  Launched& gang = launcher_.Await(0);
  Fail(gang, 1, v1::FAILURE_CAUSE_SPEC, "too long");
  EXPECT_TRUE(Eventually([&] { return gang.killed.load(); }));
  gang.request.on_exit(0, {.signal = SIGKILL});
  const Job failed = Await(job, Job::FAILED);
  EXPECT_EQ(failed.message(), "rank 1: too long");
  EXPECT_EQ(failed.failure_cause(), v1::FAILURE_CAUSE_SPEC);
  EXPECT_TRUE(absl::IsUnauthenticated(
      scheduler_->Report(gang.request.coordinator.token, {})));
}

TEST_F(SchedulerTest, ADeathIsTheCauseEvenIfAPeersComplaintComesFirst) {
  Start();
  const Job job = Unwrap(Submit(2));
  Launched& gang = launcher_.Await(0);
  Fail(gang, 0, v1::FAILURE_CAUSE_PEER, "connection closed");
  gang.request.on_exit(1, {.signal = SIGKILL});
  EXPECT_THAT(Await(job, Job::FAILED).message(),
              testing::StartsWith("rank 1 was killed by signal 9"));
}

TEST_F(SchedulerTest, CancelAsksThenKills) {
  Start({.slots = 1, .grace = std::chrono::milliseconds(1)});
  const Job running = Unwrap(Submit(1));
  const Job queued = Unwrap(Submit(1));
  Launched& gang = launcher_.Await(0);
  EXPECT_EQ(Unwrap(scheduler_->Cancel(queued.id())).state(), Job::CANCELLED);
  EXPECT_EQ(Unwrap(scheduler_->Cancel(running.id())).state(), Job::CANCELLING);
  EXPECT_TRUE(gang.terminated);
  EXPECT_TRUE(Eventually([&] { return gang.killed.load(); }));
  gang.request.on_exit(0, {.signal = SIGKILL});
  Await(running, Job::CANCELLED);

  const Job next = Unwrap(Submit(1));
  Succeed(launcher_.Await(1));
  Await(next, Job::SUCCEEDED);
  EXPECT_THAT(scheduler_->Cancel(next.id()).status(),
              FailsWith("is SUCCEEDED"));
}

TEST_F(SchedulerTest, RanksGetTheirGpusThreadsAndTheStoresAddress) {
  Start({.slots = 3, .gpus = 2, .cores = 12});
  Unwrap(Submit(3));
  Launched& gang = launcher_.Await(0);
  const auto register_rank = [&](int rank, const char* address) {
    v1::RegisterRequest request;
    request.set_rank(rank);
    request.set_store_address(address);
    return scheduler_->Register(gang.request.coordinator.token, request);
  };
  std::jthread rank_zero([&] { Unwrap(register_rank(0, "host:1")); });
  const v1::RegisterResponse response = Unwrap(register_rank(2, ""));
  EXPECT_EQ(response.store_address(), "host:1");
  EXPECT_EQ(response.threads(), 4);
  EXPECT_THAT(response.gpus(), testing::ElementsAre(0, 1, 0));
  EXPECT_THAT(register_rank(3, "").status(), FailsWith("no rank 3"));
  Succeed(gang);
}

}  // namespace
}  // namespace traind
