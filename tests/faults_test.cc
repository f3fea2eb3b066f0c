#include <netinet/in.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <csignal>
#include "absl/strings/match.h"
#include "common/fs/folders.h"
#include "tests/served_test.h"

namespace traind {
namespace {

using testing::HasSubstr;
using testing::StartsWith;
using v1::Job;
using FaultsTest = ServedTest;

constexpr char kOften[] = "checkpoint.every_steps=5";

bool AnyAlive(const Job& job) {
  return std::ranges::any_of(job.ranks(), IsAlive, &v1::Rank::pid);
}

TEST_F(FaultsTest, ARanksDeathRestartsTheGangAndIsNamed) {
  const std::string id = Submit({kEndless, kOften});
  const Command watch = StartCall({"watch", id});
  for (const int rank : {0, 1}) {
    const Job before = AwaitCheckpoint(id, rank + 1);
    kill(before.ranks(rank).pid(), SIGKILL);
    const Job after = AwaitTraining(id, rank + 2);
    EXPECT_THAT(
        after.last_failure(),
        StartsWith(absl::StrCat("rank ", rank, " was killed by signal 9")));
    EXPECT_EQ(after.restarts(), rank + 1);
    EXPECT_GT(after.step(), before.checkpoint_step());
    EXPECT_FALSE(AnyAlive(before));
  }
  Call({"cancel", id});
  EXPECT_THAT(
      watch.Wait().err,
      testing::ContainsRegex("restart 1 of 3.*Resumed after step [0-9]"));
}

TEST_F(FaultsTest, WithNoRestartLeftTheJobFailsAndCanBeResumed) {
  const std::string id = Submit({kEndless, "max_restarts=0"});
  const Job job = AwaitTraining(id);
  kill(job.ranks(1).pid(), SIGKILL);
  const CommandResult result = Call({"wait", id});
  EXPECT_EQ(result.code, 1);
  EXPECT_THAT(result.err, HasSubstr("rank 1 was killed by signal 9"));
  EXPECT_FALSE(AnyAlive(job));
  EXPECT_EQ(Call({"resume", id}).code, 0);
  AwaitTraining(id, 2);
  Call({"cancel", id});
  EXPECT_THAT(
      Call({"watch", id}).err,
      HasSubstr("Started again from the beginning; the metrics of steps 1 to"));
}

TEST_F(FaultsTest, AStoppedRankIsNamedAndReplaced) {
  const std::string id = Submit({kEndless, "timeouts.heartbeat=3s"});
  const Job job = AwaitTraining(id);
  kill(job.ranks(1).pid(), SIGSTOP);
  EXPECT_THAT(AwaitTraining(id, 2).last_failure(),
              StartsWith("rank 1 sent no heartbeat"));
  EXPECT_FALSE(AnyAlive(job));
}

TEST_F(FaultsTest, ATrainingLoopThatHangsIsNoticed) {
  const std::string id =
      Submit({kEndless, "timeouts.progress=6s", "max_restarts=0"});
  const int pid = AwaitTraining(id).ranks(1).pid();
  // Stops the training thread alone, so that heartbeats go on.
  if (ptrace(PTRACE_SEIZE, pid, nullptr, nullptr) != 0)
    GTEST_SKIP() << "ptrace is not allowed";
  ptrace(PTRACE_INTERRUPT, pid, nullptr, nullptr);
  // For its stop, and then for its death.
  for (int i = 0; i < 2; ++i) waitpid(pid, nullptr, __WALL);
  EXPECT_THAT(
      Await(id, Job::FAILED).message(),
      testing::ContainsRegex("^(rank [01]|the ranks) made no progress"));
}

TEST_F(FaultsTest, SigtermToOneRankMakesAllSaveTheSameStep) {
  const std::string id = Submit({kEndless, "max_restarts=0"});
  kill(AwaitTraining(id).ranks(1).pid(), SIGTERM);
  const Job job = AwaitTraining(id, 2);
  EXPECT_EQ(job.restarts(), 0);
  Call({"cancel", id});
  EXPECT_THAT(Call({"watch", id}).err,
              HasSubstr(absl::StrCat("Resumed after step ",
                                     job.checkpoint_step(), "\n")));
}

TEST_F(FaultsTest, AFullDiskFailsTheJobAndKeepsItsCheckpoints) {
  const std::string id = Submit({kEndless, kOften});
  const Job job = AwaitCheckpoint(id);
  // From now on, the rank's writes end short.
  const rlimit size{20'000, 20'000};
  ASSERT_EQ(prlimit(job.ranks(1).pid(), RLIMIT_FSIZE, &size, nullptr), 0);
  const Job failed = Await(id, Job::FAILED);
  EXPECT_THAT(failed.message(),
              testing::ContainsRegex(
                  "^rank 1: cannot save .* the earlier checkpoints are kept"));
  EXPECT_EQ(failed.attempt(), 1);
  Call({"resume", id});
  EXPECT_GT(AwaitTraining(id, 2).step(), failed.checkpoint_step());
  EXPECT_THAT(Call({"logs", id}).out,
              testing::AllOf(HasSubstr("Loaded the checkpoint"),
                             testing::Not(HasSubstr("damaged"))));
}

TEST_F(FaultsTest, RanksTrainOnWithoutACoordinatorAndAreAdopted) {
  const std::string id = Submit({kEndless}, "out");
  const std::string queued = Submit({"trainer.train_steps=1"});
  const Command logs = StartCall({"logs", "-f", id});
  const Job before = AwaitTraining(id);
  ASSERT_TRUE(Eventually([&] { return !Unwrap(ReadFile(logs.out)).empty(); }));
  const std::string address = coordinator_->endpoint().address;
  KillCoordinator();
  EXPECT_EQ(Call({"list"}).code, 3);
  const auto lines = [&] {
    return std::ranges::count(Unwrap(ReadFile(folder() / "out/metrics.jsonl")),
                              '\n');
  };
  const int64_t target = lines() + 10;
  ASSERT_TRUE(Eventually([&] { return lines() > target; }));

  StartCoordinator();
  EXPECT_EQ(coordinator_->endpoint().address, address);
  const Job after =
      Await(id, [&](const Job& job) { return job.step() > target; });
  EXPECT_EQ(after.attempt(), 1);
  EXPECT_EQ(after.ranks(0).pid(), before.ranks(0).pid());
  kill(after.ranks(0).pid(), SIGKILL);
  EXPECT_THAT(AwaitTraining(id, 2).last_failure(), StartsWith("rank 0 died"));
  Call({"cancel", id});
  EXPECT_EQ(Call({"wait", queued}).code, 0);

  StartCoordinator();
  const std::string all = Call({"logs", id}).out;
  EXPECT_THAT(all, testing::ContainsRegex(
                       "attempt 1, rank 1] Rank 1.*attempt 2, rank 0] Rank 0"));
  const std::string followed = logs.Wait().out;
  EXPECT_TRUE(std::ranges::is_permutation(followed, all)) << followed;
}

TEST_F(FaultsTest, OrphansSaveAndExit) {
  const std::string id =
      Submit({kEndless, "timeouts.orphan=1s", "max_restarts=0"}, "out");
  const Job job = AwaitTraining(id);
  KillCoordinator();
  ASSERT_TRUE(Eventually([&] { return !AnyAlive(job); }));
  const int64_t steps = Metrics("out").size();
  EXPECT_TRUE(Exists(OutputFolder(folder() / "out").Checkpoint(steps, 1)));
  StartCoordinator();
  EXPECT_EQ(AwaitTraining(id, 2).checkpoint_step(), steps);
}

TEST_F(FaultsTest, OrphansKeepTheirFolderAndSaveForAWrongCoordinator) {
  const std::string id = Submit({kEndless, "max_restarts=0"}, "out");
  const Job first = AwaitTraining(id);
  const std::string address = coordinator_->endpoint().address;
  KillCoordinator();
  EXPECT_THAT(Trainctl({"run", spec_, "--output-dir", folder() / "out"}).err,
              HasSubstr("another job is writing"));
  {
    const auto stranger = Unwrap(LocalCoordinator::Start(
        Binary("traind"), folder() / "other", {"--listen", address}));
    ASSERT_TRUE(Eventually([&] { return !AnyAlive(first); }));
  }
  StartCoordinator();
  const Job second = AwaitTraining(id, 2);
  EXPECT_GE(second.checkpoint_step(), first.step());

  KillCoordinator();
  flags_.resize(2);
  StartCoordinator();
  EXPECT_THAT(Await(id, Job::FAILED).message(), HasSubstr("--data-root"));
  EXPECT_TRUE(Exists(
      OutputFolder(folder() / "out").Checkpoint(Metrics("out").size(), 2)));
}

TEST_F(FaultsTest, AJobThatFillsTheStateFoldersDiskFails) {
  coordinator_.reset();
  if (unshare(CLONE_NEWNS) != 0 ||
      mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
      mount("small", state_.c_str(), "tmpfs", 0, "size=12m") != 0) {
    GTEST_SKIP() << "mounting is not allowed";
  }
  StartCoordinator();
  const std::string id =
      Submit({kEndless, "checkpoint={every_steps: 1, keep: 1000}"});
  EXPECT_THAT(Await(id, Job::FAILED).message(), HasSubstr("No space left"));
  EXPECT_EQ(Call({"delete", id}).code, 0);
  EXPECT_EQ(Call({"wait", Submit({"trainer.train_steps=1"})}).code, 0);
  coordinator_->process().Signal(SIGKILL);
  umount2(state_.c_str(), MNT_DETACH);
}

TEST_F(FaultsTest, AModelFolderThatAppearsMeanwhileIsLeftAlone) {
  const std::string id = Submit({"trainer.train_steps=100"}, "out");
  const int pid = AwaitTraining(id).ranks(0).pid();
  kill(pid, SIGSTOP);
  EXPECT_EQ(
      Call({"submit", spec_, "--output-dir", folder() / "out/model"}).code, 3);
  const Path mine = Write("out/model/notes", "mine");
  kill(pid, SIGCONT);
  EXPECT_THAT(Await(id, Job::FAILED).message(), HasSubstr("out/model"));
  EXPECT_TRUE(Exists(mine));
}

TEST_F(FaultsTest, SupersededRanksNeitherPublishNorPrune) {
  const std::string id = Submit({kEndless, kOften, "checkpoint.keep=1"}, "out");
  AwaitCheckpoint(id);
  KillCoordinator();
  const OutputFolder output(folder() / "out");
  Unwrap(output.BeginAttempt(1));
  const std::vector<Path> checkpoints = output.ListCheckpoints();
  EXPECT_TRUE(Eventually([&] {
    return absl::StrContains(Unwrap(ReadFile(output.RankLog(1, 0))) +
                                 Unwrap(ReadFile(output.RankLog(1, 1))),
                             "superseded");
  }));
  EXPECT_FALSE(checkpoints.empty());
  EXPECT_EQ(output.ListCheckpoints(), checkpoints);
}

TEST_F(FaultsTest, AStoppedCoordinatorSavesItsJobsAndGoesOnWithThem) {
  const std::string id = Submit({kEndless, "max_restarts=0"});
  const Job job = AwaitTraining(id);
  coordinator_.reset();
  EXPECT_FALSE(AnyAlive(job));
  StartCoordinator();
  EXPECT_GE(AwaitTraining(id, 2).checkpoint_step(), job.step());
}

TEST_F(FaultsTest, PreemptionAndPausesChangeNoResult) {
  const Arguments overrides = {"trainer.train_steps=300",
                               "data.max_seq_len=128", "model.dropout=0.1",
                               "max_restarts=0"};
  const std::string id = Submit(overrides, "interrupted");
  AwaitTraining(id);
  Arguments urgent = overrides;
  urgent.emplace_back("priority=1");
  const std::string other = Submit(urgent, "urgent");
  AwaitTraining(other);
  EXPECT_THAT(Get(id).message(), HasSubstr("preempted by job " + other));
  AwaitTraining(id, 2);
  const Json paused = Call({"pause", id, "-o", "json"}).json();
  EXPECT_EQ(paused["state"], "PAUSED");
  EXPECT_EQ(paused["checkpoint_step"], paused["step"]);
  Call({"resume", id});
  EXPECT_EQ(Call({"wait", id}).code, 0);
  ExpectSameRun("urgent", "interrupted");
}

TEST_F(FaultsTest, ARunningJobIsResized) {
  for (const std::string size : {"null", "2"}) {
    const std::string id =
        Submit({kEndless, "max_restarts=0", "trainer.dp_shard_size=" + size});
    const int64_t step = AwaitTraining(id).step();
    EXPECT_EQ(Call({"resume", id, "--ranks", "3"}).code, 2);
    EXPECT_EQ(Call({"resume", id, "--ranks", "1"}).code, 0);
    const Job job = AwaitTraining(id, 2);
    EXPECT_EQ(job.ranks_size(), 1);
    EXPECT_GE(job.checkpoint_step(), step);
    EXPECT_EQ(Call({"cancel", id}).code, 0);
  }
}

TEST_F(FaultsTest, JobsStartSideBySideWithTorchsPortTakenAndRankZeroLate) {
  const int taken = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const sockaddr_in address{AF_INET, htons(29500), {htonl(INADDR_LOOPBACK)}};
  // If it fails, something else has the port.
  if (bind(taken, reinterpret_cast<const sockaddr*>(&address),
           sizeof address) == 0)
    listen(taken, 1);
  flags_[1] = "6";
  StartCoordinator();
  const Arguments overrides = {"trainer.train_steps=3", "max_restarts=0"};
  const std::string late = Submit(overrides, "late");
  const int rank_zero =
      Await(late, [](const Job& job) { return !job.ranks().empty(); })
          .ranks(0)
          .pid();
  kill(rank_zero, SIGSTOP);
  for (const std::string& id : {Submit(overrides, "a"), Submit(overrides, "b")})
    Await(id, Job::SUCCEEDED);
  kill(rank_zero, SIGCONT);
  Await(late, Job::SUCCEEDED);
  for (const char* name : {"a", "b"}) ExpectSameRun("late", name);
  close(taken);
}

}  // namespace
}  // namespace traind
