#include <thread>
#include <utility>

#include "common/fs/folders.h"
#include "common/job/manifest.h"
#include "common/job/output_folder.h"
#include "server/scheduler/test_rig.h"
#include "server/store/database.h"

namespace traind {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;
using v1::Job;

class SchedulerTest : public SchedulerRig {
 protected:
  // As if the process were killed: the next scheduler gets the store as it is
  // now, and the ranks as they are.
  void Crash(absl::FunctionRef<void()> meanwhile,
             const Endpoint& endpoint = {"address"}) {
    const Path copy = folder() / absl::StrCat("store-", ++crashes_);
    ASSERT_OK(Unwrap(Database::Open(store_file_))
                  .Execute("VACUUM INTO ?", {copy.native()}));
    launcher_.Disown();
    scheduler_->Stop();
    scheduler_.reset();
    store_ = Unwrap(JobStore::Open(store_file_ = copy));
    meanwhile();
    Start({.slots = 2}, endpoint);
  }

  Path store_file_ = folder() / "store";
  int crashes_ = 0;
};

TEST_F(SchedulerTest, AnErrorThatWouldRecurEndsTheGangAndIsNotRetried) {
  Start();
  const std::string id = Submit(2);
  Launched& gang = launcher_.Await(0);
  ASSERT_OK(Report(
      gang, 1,
      "last: true failure {cause: FAILURE_CAUSE_SPEC message: 'too long'}"));
  const Job failed = Await(id, Job::FAILED);
  EXPECT_EQ(failed.message(), "rank 1: too long");
  EXPECT_EQ(failed.failure_cause(), v1::FAILURE_CAUSE_SPEC);
  EXPECT_EQ(failed.attempt(), 1);
}

TEST_F(SchedulerTest, RanksThatWaitForAClusterAreNotHung) {
  Start();
  const std::string id = Submit(2);
  Launched& gang = launcher_.Await(0);
  for (const char* reason : {"no node", "no image", "no volume", ""}) {
    gang.Tell({.waiting = reason});
    ASSERT_TRUE(Eventually([&] { return Get(id).message() == reason; }));
    if (*reason != '\0') seconds_ += 30;
  }
  Succeed(gang);
  EXPECT_EQ(Await(id, Job::SUCCEEDED).attempt(), 1);
}

TEST_F(SchedulerTest, ADisruptionUsesNoRestartEvenIfARankThenDies) {
  Start();
  const std::string id = Submit(2, "max_restarts: 0");
  Launched& gang = launcher_.Await(0);
  gang.Tell({.disruption = "evicted"});
  ASSERT_TRUE(Eventually([&] { return gang.terminations > 0; }));
  gang.Exit(0, SIGKILL);
  Succeed(launcher_.Await(1));
  EXPECT_EQ(Await(id, Job::SUCCEEDED).restarts(), 0);
}

TEST_F(SchedulerTest,
       DisruptionsWithoutANewCheckpointBackOffAndKeepTheirReason) {
  Start();
  const std::string id = Submit(2, "max_restarts: 0");
  for (int attempt = 0; attempt < 2; ++attempt) {
    Launched& gang = launcher_.Await(attempt);
    EXPECT_FALSE(Unwrap(Ask(gang, 0)).stop());
    gang.Tell({.disruption = "evicted"});
    ASSERT_TRUE(Eventually([&] { return Unwrap(Ask(gang, 0)).stop(); }));
    SaveWhenTold(gang);
  }
  EXPECT_EQ(Await(id, Job::QUEUED).last_failure(), "evicted");
  EXPECT_EQ(scheduler_->TakeSnapshot(1).slots_used, 0);
  seconds_ += 3;
  Succeed(launcher_.Await(2));
}

TEST_F(SchedulerTest, EvictionsRunOutUnlessThereIsANewCheckpoint) {
  policy_.max_evictions = 1;
  Start();
  const std::string id = Submit(1);
  const auto evict = [&](int attempt) {
    launcher_.Await(attempt).Tell({.disruption = "evicted"});
    SaveWhenTold(launcher_.Await(attempt));
  };
  evict(0);
  ASSERT_OK(Report(launcher_.Await(1), 0, "events {checkpoint_step: 5}"));
  evict(1);
  evict(2);
  EXPECT_THAT(Await(id, Job::FAILED).message(),
              StartsWith("evicted; the coordinator's --max-evictions (1)"));
  Unwrap(Resume(id, 0, /*start_over=*/true));
  evict(3);
  Succeed(launcher_.Await(4));
  EXPECT_EQ(Await(id, Job::SUCCEEDED).restarts(), 0);
}

TEST_F(SchedulerTest, ATimeLimitIsNoFailure) {
  Start();
  const std::string id = Submit(1, "max_restarts: 0");
  launcher_.Await(0).Tell({.disruption = "time is up", .out_of_time = true});
  SaveWhenTold(launcher_.Await(0));
  Succeed(launcher_.Await(1));
  EXPECT_EQ(Await(id, Job::SUCCEEDED).last_failure(), "");
}

TEST_F(SchedulerTest, ARankThatIsKilledForMemoryGetsASmallerMicroBatch) {
  Start();
  const std::string id = Submit(2, "max_restarts: 0");
  int rows = 5;
  for (int attempt = 0; const int limit : {0, 2, 1}) {
    Launched& gang = launcher_.Await(attempt++);
    v1::RegisterRequest request;
    request.set_store_address("store");
    EXPECT_EQ(
        Unwrap(scheduler_->Register(gang.request.coordinator.token, request))
            .micro_batch_limit(),
        limit);
    if (limit > 0) rows = limit;
    ASSERT_OK(Report(gang, 0,
                     absl::StrCat("events {outline {micro_batch_size: ", rows,
                                  "}} events {total_steps: 9}")));
    gang.out_of_memory = true;
    gang.Exit(1, SIGKILL);
  }
  EXPECT_THAT(Await(id, Job::FAILED).message(),
              StartsWith("rank 1 was killed as memory ran out, with one row"));

  Unwrap(Resume(id, 0));
  launcher_.Await(3).out_of_memory = true;
  launcher_.Await(3).Exit(0, SIGKILL);
  EXPECT_THAT(Await(id, Job::FAILED).message(),
              HasSubstr("before the first step"));
}

TEST_F(SchedulerTest, AJobSucceedsOnlyWithItsSummaryOnDisk) {
  Start();
  const std::string id = Submit(1, "max_restarts: 0");
  const OutputFolder output(Await(id, Job::STARTING).output_dir());
  // A folder makes the summary's write fail in one place, and its read in the
  // other.
  int attempt = 0;
  for (const Path& obstacle :
       {output.summary().concat(".partial"), output.summary()}) {
    Launched& gang = launcher_.Await(attempt++);
    ASSERT_OK(MakeFolders(obstacle));
    Succeed(gang);
    EXPECT_THAT(Await(id, Job::FAILED).message(), HasSubstr("summary.json"));
    RemoveAll(obstacle);
    Unwrap(Resume(id, 0));
  }
  Succeed(launcher_.Await(attempt));
  Await(id, Job::SUCCEEDED);
  EXPECT_EQ(ReadSummary(output).state(), Job::SUCCEEDED);
}

TEST_F(SchedulerTest, DeleteSaysWhatToDoInEachState) {
  Start();
  const std::string id = Submit(1);
  Await(id, Job::STARTING);
  EXPECT_THAT(scheduler_->Delete(id), FailsWith("cancel or pause it first"));
  Unwrap(scheduler_->Pause(id));
  EXPECT_THAT(scheduler_->Delete(id), FailsWith("is PAUSING; wait until"));
  Unwrap(scheduler_->Cancel(id));
  EXPECT_THAT(scheduler_->Delete(id), FailsWith("is CANCELLING; wait until"));
}

TEST_F(SchedulerTest, EachRankOfAPodHasAGpuOfItsOwn) {
  Start({.slots = 4, .gpus = 3, .max_ranks_per_node = 3});
  EXPECT_THAT(
      scheduler_->Submit("ann", Request(4, "resources: {ranks_per_node: 4}"))
          .status(),
      FailsWith("a node takes 3"));
  EXPECT_THAT(
      scheduler_->Submit("ann", Request(4, "resources: {ranks_per_node: 3}"))
          .status(),
      FailsWith("must divide"));
  Submit(4);
  const Launched& gang = launcher_.Await(0);
  EXPECT_EQ(gang.request.ranks_per_node, 2);
  v1::RegisterRequest request;
  request.set_store_address("store");
  EXPECT_THAT(
      Unwrap(scheduler_->Register(gang.request.coordinator.token, request))
          .gpus(),
      testing::ElementsAre(0, 1, 0, 1));
}

TEST_F(SchedulerTest, ADeathIsTheCauseEvenIfAPeersComplaintComesFirst) {
  Start();
  const std::string id = Submit(2);
  Launched& gang = launcher_.Await(0);
  ASSERT_OK(
      Report(gang, 0,
             "last: true failure {cause: FAILURE_CAUSE_PEER transient: true}"));
  gang.Exit(1, SIGKILL);
  ASSERT_OK(Report(launcher_.Await(1), 0, ""));
  EXPECT_THAT(Get(id).last_failure(),
              StartsWith("rank 1 was killed by signal 9"));
  EXPECT_TRUE(absl::IsUnauthenticated(Report(gang, 0, "")));
}

TEST_F(SchedulerTest, RestartsBackOffAndRunOutUnlessThereIsANewCheckpoint) {
  Start();
  const std::string id = Submit(2, "max_restarts: 2");
  launcher_.Await(0).Exit(0, SIGSEGV);
  ASSERT_OK(Report(launcher_.Await(1), 0, "events {checkpoint_step: 5}"));
  launcher_.Await(1).Exit(0, SIGSEGV);
  ASSERT_OK(Report(launcher_.Await(2), 0,
                   "events {resumed {step: 5 checkpoint_step: 5}}"));
  launcher_.Await(2).Exit(0, SIGSEGV);
  EXPECT_THAT(Await(id, Job::QUEUED).message(),
              HasSubstr("restart 2 of 2 in 2s"));
  // Its slots are kept meanwhile.
  Submit(1);
  EXPECT_EQ(launcher_.count(), 3);
  seconds_ += 2;
  EXPECT_EQ(launcher_.Await(3).ranks(), 2);
  launcher_.Await(3).Exit(1, SIGSEGV);
  const Job failed = Await(id, Job::FAILED);
  EXPECT_THAT(failed.message(),
              testing::ContainsRegex("^rank 1 .* max_restarts .2. is used up"));
  EXPECT_EQ(failed.restarts(), 3);
  EXPECT_THAT(Resume(id, 0).status(),
              FailsWith("had saved step 5, and no checkpoint is left"));
  ASSERT_OK(MakeFolders(OutputFolder(failed.output_dir()).Checkpoint(5, 2)));
  EXPECT_EQ(Unwrap(Resume(id, 0)).state(), Job::QUEUED);
}

TEST_F(SchedulerTest, ASilentRankAndALaggardAreNamed) {
  Start();
  const std::string id = Submit(2, "timeouts: {heartbeat: 20s, progress: 25s}");
  for (const int rank : {0, 1}) ASSERT_OK(Report(launcher_.Await(0), rank, ""));
  seconds_ += 15;
  ASSERT_OK(Report(launcher_.Await(0), 0, "progress: 1"));
  seconds_ += 15;
  Launched& second = launcher_.Await(1);
  Await(id, Job::STARTING);
  for (int beat = 0; beat < 2; ++beat) {
    ASSERT_OK(Report(second, 0, "collectives: 8"));
    ASSERT_OK(Report(second, 1, "collectives: 7"));
    EXPECT_THAT(Get(id).last_failure(), StartsWith("rank 1 sent no heartbeat"));
    seconds_ += 15;
  }
  EXPECT_THAT(Await(id, Job::QUEUED).last_failure(),
              StartsWith("rank 1 made no progress"));
}

TEST_F(SchedulerTest, NoRankIsBlamedForAHangOnATie) {
  Start();
  const std::string id = Submit(2, "timeouts: {heartbeat: 60s, progress: 25s}");
  for (const int rank : {0, 1})
    ASSERT_OK(Report(launcher_.Await(0), rank, "collectives: 8"));
  seconds_ += 30;
  launcher_.Await(1);
  EXPECT_THAT(Get(id).last_failure(), StartsWith("the ranks made no progress"));
}

TEST_F(SchedulerTest, CancelAndPauseAskAndThenKill) {
  Start();
  const std::string cancelled = Submit(1);
  const std::string paused = Submit(1, "timeouts: {stop: 30s}");
  const std::string queued = Submit(2);
  Await(paused, Job::STARTING);
  EXPECT_EQ(Unwrap(scheduler_->Cancel(queued)).state(), Job::CANCELLED);
  EXPECT_EQ(Unwrap(scheduler_->Cancel(cancelled)).state(), Job::CANCELLING);
  Unwrap(scheduler_->Pause(paused));
  EXPECT_EQ(launcher_.Await(0).terminations, 1);
  seconds_ += 20;
  Await(cancelled, Job::CANCELLED);
  EXPECT_EQ(Get(paused).state(), Job::PAUSING);
  seconds_ += 20;
  EXPECT_THAT(Await(paused, Job::PAUSED).message(),
              HasSubstr("timeouts.stop (30s)"));
  EXPECT_THAT(Resume(cancelled, 0).status(), FailsWith("is CANCELLED"));
}

TEST_F(SchedulerTest, ARepeatedReportAddsNothingAndLogLinesAreLimited) {
  Start();
  const std::string id = Submit(1);
  Launched& gang = launcher_.Await(0);
  const std::string two =
      "events {total_steps: 11} events {metrics {step: 1 loss: 2 step_seconds: "
      "3}}";
  ASSERT_OK(Report(gang, 0, two));
  const Job job = Get(id);
  EXPECT_EQ(job.state(), Job::RUNNING);
  EXPECT_EQ(job.loss(), 2);
  EXPECT_EQ(job.eta_seconds(), 30);
  std::string flood = two;
  for (int i = 0; i < 10'100; ++i) flood += " events {log: 'line'}";
  ASSERT_OK(Report(gang, 0, flood));
  EXPECT_EQ(Get(id).sequence(), job.sequence() + 10'000);
}

TEST_F(SchedulerTest, RanksWaitForRankZeroAndGetTheirGpusAndThreads) {
  Start({.slots = 3, .gpus = 2, .cores = 12});
  Submit(3);
  Launched& gang = launcher_.Await(0);
  const auto register_rank = [&](int rank, const char* address) {
    v1::RegisterRequest request;
    request.set_rank(rank);
    request.set_store_address(address);
    return scheduler_->Register(gang.request.coordinator.token, request);
  };
  EXPECT_TRUE(absl::IsUnavailable(register_rank(2, "").status()));
  Unwrap(register_rank(0, "host:1"));
  const v1::RegisterResponse response = Unwrap(register_rank(2, ""));
  EXPECT_EQ(response.store_address(), "host:1");
  EXPECT_EQ(response.threads(), 4);
  EXPECT_THAT(response.gpus(), testing::ElementsAre(0, 1, 0));
  EXPECT_THAT(register_rank(3, "").status(), FailsWith("no rank 3"));
}

TEST_F(SchedulerTest, ACrashInAnyStateLosesAndDoublesNothing) {
  Start();
  const auto crash = [&] { Crash([] {}); };
  const std::string id = Submit(2);
  const std::string next = Submit(2);
  Await(id, Job::STARTING);
  crash();
  Launched& gang = launcher_.Await(0);
  const std::string began =
      "events {total_steps: 9} events {metrics {step: 1}}";
  ASSERT_OK(Report(gang, 0, began));
  const int64_t sequence = Await(id, Job::RUNNING).sequence();
  crash();
  ASSERT_OK(Report(gang, 0, began));
  EXPECT_EQ(Get(id).sequence(), sequence);
  Unwrap(scheduler_->Pause(id));
  crash();
  EXPECT_EQ(gang.terminations, 2);
  SaveWhenTold(gang);
  Await(next, Job::STARTING);
  Unwrap(scheduler_->Cancel(next));
  crash();
  SaveWhenTold(launcher_.Await(1));
  Await(next, Job::CANCELLED);
  EXPECT_EQ(Get(id).state(), Job::PAUSED);

  Unwrap(Resume(id, 0));
  Launched& last = launcher_.Await(2);
  for (const int rank : {0, 1})
    ASSERT_OK(Report(last, rank, "last: true summary {}"));
  Crash([&] { last.ExitAll(0); });
  EXPECT_EQ(Await(id, Job::SUCCEEDED).restarts(), 0);
  EXPECT_EQ(launcher_.count(), 3);
}

TEST_F(SchedulerTest, RanksThatAreGoneOrOutOfReachAfterACrashCostNoRestart) {
  Start();
  const std::string id = Submit(2, "max_restarts: 0");
  Await(id, Job::STARTING);
  Crash([&] { launcher_.Await(0).ExitAll(SIGKILL); });
  launcher_.Await(1);
  Await(id, Job::STARTING);
  Crash([] {}, {"another address"});
  EXPECT_EQ(launcher_.Await(1).terminations, 1);
  launcher_.Await(1).ExitAll(0);
  EXPECT_EQ(launcher_.Await(2).request.coordinator.address, "another address");
  EXPECT_EQ(Await(id, Job::STARTING).restarts(), 0);
  Crash([] {}, {.address = "another address", .ca_certificate = "new"});
  EXPECT_THAT(Get(id).message(), testing::HasSubstr("certificate has changed"));
  launcher_.Await(2).ExitAll(0);
  Succeed(launcher_.Await(3));
  EXPECT_EQ(Await(id, Job::SUCCEEDED).restarts(), 0);
}

TEST_F(SchedulerTest, OnAClusterADeadCoordinatorsLockIsWaitedOut) {
  on_cluster_ = true;
  Start();
  const std::string id = Submit(2, "max_restarts: 0");
  const OutputFolder output(Await(id, Job::STARTING).output_dir());
  std::optional<File> stale;
  Crash([&] { stale = Unwrap(output.Lock()); });
  SaveWhenTold(launcher_.Await(0));
  Await(id, Job::QUEUED);
  // The launch began in the same round, and this call waits for its end.
  EXPECT_THAT(scheduler_->Delete(id), FailsWith("is QUEUED"));
  EXPECT_EQ(scheduler_->TakeSnapshot(1).queued, 1);
  stale.reset();
  seconds_ += 10;
  Succeed(launcher_.Await(1));
  Await(id, Job::SUCCEEDED);
}

TEST_F(SchedulerTest, TheLauncherStartsOnlyAfterItsGangsAreAdopted) {
  on_cluster_ = true;
  Start();
  Await(Submit(2), Job::STARTING);
  EXPECT_THAT(launcher_.TakeCalls(), ElementsAre("Start", "Launch"));
  Crash([] {});
  EXPECT_THAT(launcher_.TakeCalls(), ElementsAre("Stop", "Adopt", "Start"));
}

TEST_F(SchedulerTest, StopLeavesTheRanksIfTheLauncherDoes) {
  on_cluster_ = true;
  Start();
  const std::string id = Submit(2);
  Await(id, Job::STARTING);
  std::exchange(scheduler_, nullptr)->Stop();
  EXPECT_EQ(launcher_.Await(0).terminations, 0);
  EXPECT_EQ(Get(id).state(), Job::STARTING);
}

TEST_F(SchedulerTest, StopOtherwiseHasTheRanksSave) {
  Start();
  const std::string id = Submit(2);
  Await(id, Job::STARTING);
  std::jthread ranks([&] { SaveWhenTold(launcher_.Await(0)); });
  scheduler_->Stop();
  ranks.join();
  scheduler_.reset();
  EXPECT_EQ(Get(id).state(), Job::QUEUED);
  EXPECT_THAT(Get(id).message(), StartsWith("the coordinator was stopped"));
}

TEST_F(SchedulerTest, AFolderHasOneJobAndOneOwner) {
  Start();
  v1::SubmitJobRequest request = Request(1);
  request.set_output_dir((folder() / "out").string());
  const std::string first = Unwrap(scheduler_->Submit("ann", request)).id();
  EXPECT_THAT(scheduler_->Submit("ann", request).status(),
              FailsWith("another job is writing"));
  End(launcher_.Await(0), "failure {cause: FAILURE_CAUSE_RUN}");
  Await(first, Job::FAILED);
  Unwrap(scheduler_->Submit("ann", request));
  EXPECT_THAT(Resume(first, 0).status(), FailsWith("has taken over"));
  for (const char* name : {"out", "out/checkpoints/x", "other/../out/"}) {
    request.set_output_dir((folder() / name).string());
    EXPECT_TRUE(
        absl::IsPermissionDenied(scheduler_->Submit("bob", request).status()));
  }
  request.set_output_dir((folder() / "out/bob").string());
  const std::string paused = Unwrap(scheduler_->Submit("bob", request)).id();
  Await(paused, Job::STARTING);
  Unwrap(scheduler_->Pause(paused));
  SaveWhenTold(launcher_.Await(2));
  Await(paused, Job::PAUSED);
  request.mutable_spec()->mutable_trainer()->set_seed(1);
  EXPECT_THAT(scheduler_->Submit("bob", request).status(),
              FailsWith("the paused job"));
}

TEST_F(SchedulerTest, DeletingAJobRemovesOnlyFoldersThatJobsWrote) {
  Start({.slots = 1});
  ASSERT_OK(MakeFolders(folder() / "scratch"));
  const std::string first = Submit(1);
  Succeed(launcher_.Await(0));
  const Path parent = Await(first, Job::SUCCEEDED).output_dir();
  const Path data = Write("jobs/ann/data.txt", "text");
  const Path model = Write("jobs/ann/model/config.json", "{}").parent_path();
  v1::SubmitJobRequest request = Request(1);
  v1::JobSpec& spec = *request.mutable_spec();
  spec.mutable_model()->set_from(parent);
  spec.mutable_model()->set_tokenizer(model);
  spec.mutable_data()->mutable_train(0)->set_path(data);
  const std::string second = Unwrap(scheduler_->Submit("ann", request)).id();
  Succeed(launcher_.Await(1));
  const Path own = Await(second, Job::SUCCEEDED).output_dir();

  ASSERT_OK(scheduler_->Delete(first));
  EXPECT_TRUE(Exists(parent));
  ASSERT_OK(scheduler_->Delete(second));
  EXPECT_FALSE(Exists(parent) || Exists(own));
  EXPECT_TRUE(Exists(data) && Exists(model));
}

TEST_F(SchedulerTest, DeletingAJobKeepsWhatElseItsFolderHolds) {
  Start({.slots = 1});
  ASSERT_OK(MakeFolders(folder() / "scratch"));
  const Path notes = Write("jobs/ann/mine/notes.txt", "from before the job");
  v1::SubmitJobRequest request = Request(1);
  request.set_output_dir(notes.parent_path());
  const std::string id = Unwrap(scheduler_->Submit("ann", request)).id();
  Succeed(launcher_.Await(0));
  Await(id, Job::SUCCEEDED);
  const Path hidden = Write("jobs/ann/mine/.env", "from after it");
  const Path exported = Write("jobs/ann/mine/export/config.json", "{}");

  ASSERT_OK(scheduler_->Delete(id));
  EXPECT_EQ(ListFolder(notes.parent_path()),
            (std::vector{hidden, exported.parent_path(), notes}));
  EXPECT_TRUE(Exists(exported));
}

}  // namespace
}  // namespace traind
