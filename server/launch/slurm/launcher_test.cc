// Tests the launcher against scripts that play Slurm's commands, for answers
// that real daemons do not give on demand. launcher_contract_test.cc and
// tests/deployment/test_slurm.py use the real ones.

#include "server/launch/slurm/launcher.h"

#include <csignal>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/fs/folders.h"
#include "common/testing/test_util.h"
#include "server/launch/slurm/settings.h"
#include "server/launch/slurm/verdict.h"

namespace traind {
namespace {

using testing::HasSubstr;

TEST(SlurmJobsTest, ReadsOnlyTheLinesOfOurJobs) {
  const std::vector<SlurmJob> jobs = Unwrap(ParseSlurmJobs(
      "1|RUNNING|2-03:04:05|2026-01-02T03:04:05|None|n[1,3]|a-us  \n"
      "2_[1-9]|PENDING|1:00|N/A|None||theirs|with\nnewlines\n"
      "3|PENDING|UNLIMITED|N/A|ReqNodeNotAvail, a|b||b-us\n"
      "4|RUNNING|INVALID|None|None|n|c-us\n",
      "-us"));
  ASSERT_EQ(jobs.size(), 3);
  EXPECT_EQ(jobs[0].time_left, absl::Seconds((51 * 60 + 4) * 60 + 5));
  EXPECT_TRUE(jobs[0].preempted);
  EXPECT_EQ(jobs[0].nodes, "n[1,3]");
  EXPECT_EQ(jobs[0].name, "a-us");
  EXPECT_EQ(jobs[1].time_left, absl::InfiniteDuration());
  EXPECT_EQ(jobs[1].reason, "ReqNodeNotAvail, a|b");
  EXPECT_EQ(jobs[2].time_left, absl::ZeroDuration());
  EXPECT_FALSE(jobs[1].preempted || jobs[2].preempted);
  EXPECT_THAT(ParseSlurmJobs("1 RUNNING a-us", "-us").status(),
              FailsWith("unknown line"));
}

TEST(SlurmVerdictTest, OnlySlurmsOwnDoingIsADisruption) {
  struct Case {
    SlurmJob job;
    SlurmFolder::Notes notes;
    std::string what;
  };
  const SlurmFolder::Notes signalled{.signals = {SIGTERM}};
  for (const auto& [job, notes, what] : std::vector<Case>{
           {{.state = "RUNNING", .time_left = absl::Seconds(61)}, {}, ""},
           {{.state = "PENDING", .time_left = {}, .reason = "NodeDown"},
            {},
            ""},
           {{.state = "COMPLETING", .time_left = {}}, {}, ""},
           {{.state = "FAILED"}, {}, ""},
           {{.state = "OUT_OF_MEMORY"}, {}, ""},
           {{.state = "RUNNING", .time_left = absl::Seconds(60)},
            {},
            "neared its time limit"},
           {{}, {.signals = {SIGUSR1}}, "neared its time limit"},
           {{.state = "TIMEOUT"}, signalled, "reached its time limit"},
           {{.state = "COMPLETING", .reason = "TimeLimit"},
            signalled,
            "reached its time limit"},
           {{.state = "RUNNING", .time_left = {}, .preempted = true},
            {.signals = {SIGUSR1}},
            "was preempted"},
           {{.state = "COMPLETING", .reason = "NodeDown"},
            signalled,
            "lost a node"},
           {{.state = "BOOT_FAIL"}, {}, "lost a node"},
           {{.state = "COMPLETING"}, signalled, "was cancelled"},
           {{.state = "SUSPENDED"}, {}, "was suspended"},
           {{.state = "PENDING"}, {.claimant = "1"}, "was requeued"},
       }) {
    const SlurmDisruption found = FindDisruption(job, notes, absl::Minutes(1));
    EXPECT_EQ(found.what, what) << job.state;
    EXPECT_EQ(found.out_of_time, absl::StrContains(what, "time limit"));
  }
}

class SlurmLauncherTest : public FolderTest {
 protected:
  SlurmLauncherTest() {
    Write("jobs", "");
    Play("squeue", "cat jobs");
    Play("sbatch", add_job_ + "echo '7;cluster'");
    Play("scancel", "");
  }

  // The command notes each call, and then runs `body` in the test's folder.
  void Play(const std::string& command, const std::string& body) {
    ASSERT_OK(WriteFileAtomically(
        folder() / command,
        absl::StrCat("#!/bin/sh\ncd \"${0%/*}\"\necho \"$*\" >>", command,
                     ".calls\n", body),
        0700));
  }
  std::vector<std::string> Calls(const std::string& command) {
    return absl::StrSplit(
        ReadFile(folder() / (command + ".calls")).value_or(""), '\n',
        absl::SkipEmpty());
  }
  // Returns once the launcher has acted on all that has happened so far.
  void AwaitRound() {
    const size_t before = Calls("squeue").size();
    ASSERT_TRUE(
        Eventually([&] { return Calls("squeue").size() > before + 2; }));
  }

  void Start(const std::string& more = "") {
    launcher_ = std::make_unique<SlurmLauncher>(
        Unwrap(LoadSlurmSettings(
            Write("settings.yaml",
                  absl::StrCat("time_limit: 1h\npoll_interval: 100ms\n",
                               "worker: /w\nbin_dir: ", folder().string(), "\n",
                               more)))),
        /*slots=*/2, "us", folder());
    launcher_->Start();
  }
  void Launch() {
    gang_ = Unwrap(launcher_->Launch(
        {.job_id = "job", .attempt = 1, .ranks = 2, .ranks_per_node = 1}));
    name_ = gang_->Name().substr(0, gang_->Name().find('/'));
  }
  void AwaitWaiting(const std::string& text) {
    ASSERT_TRUE(Eventually([&] {
      return absl::StrContains(gang_->Observe().waiting, text);
    })) << gang_->Observe().waiting;
  }
  // Launches a gang whose job Slurm has as number 7.
  void Submit(const std::string& more = "") {
    Start(more);
    Launch();
    AwaitWaiting("Slurm job 7 is pending (Priority)");
  }
  void List(const std::string& lines) {
    Write("jobs", absl::StrReplaceAll(lines, {{"NAME", name_}}));
  }
  SlurmFolder job() const {
    return SlurmFolder(folder() / ".traind-slurm/us" / name_);
  }
  void StartNodes() {
    List("7|RUNNING|59:00|N/A|None|n[0-1]|NAME");
    for (const int node : {0, 1}) ASSERT_OK(job().NoteStart(node));
    ASSERT_TRUE(Eventually([&] { return gang_->Observe().waiting.empty(); }));
  }
  ExitStatus AwaitExit(int rank) {
    EXPECT_TRUE(Eventually([&] { return gang_->Exit(rank).has_value(); }));
    return gang_->Exit(rank).value();
  }

  const std::string add_job_ =
      R"(echo "7|PENDING|1:00:00|N/A|Priority||${3#*=}" >>jobs; )";
  std::unique_ptr<Launcher> launcher_;
  std::unique_ptr<Gang> gang_;
  std::string name_;
};

TEST_F(SlurmLauncherTest, ALostAnswerOfSbatchDoublesNoJob) {
  for (const char* loss :
       {"echo 'Socket timed out on send/recv operation' >&2; exit 1",
        "kill -9 $$", "echo Thanks"}) {
    Play("sbatch", add_job_ + loss);
    const size_t before = Calls("sbatch").size();
    Submit();
    AwaitRound();
    EXPECT_EQ(Calls("sbatch").size(), before + 1) << loss;
    gang_.reset();
  }
}

TEST_F(SlurmLauncherTest, OfTwoJobsTheOneThatMakesTheClaimIsFollowed) {
  Submit();
  Write(".traind-slurm/us/" + name_ + "/claim", "6\n");
  List("7|PENDING|1:00:00|N/A|Priority||NAME\n6|RUNNING|59:00|N/A|None|n|NAME");
  AwaitWaiting("Slurm job 6 is starting on n");
  ASSERT_TRUE(Eventually([&] { return !Calls("scancel").empty(); }));
  EXPECT_THAT(Calls("scancel"), testing::Each("--name=" + name_ + " 7"));
}

TEST_F(SlurmLauncherTest, AFullQueueIsWaitedOutAndARefusalIsFinal) {
  Play("sbatch", "echo QOSMaxSubmitJobPerUserLimit >&2; exit 1");
  Start();
  Launch();
  AwaitWaiting("has not taken the job yet: QOSMaxSubmitJobPerUserLimit");
  for (const std::string words :
       {"Required partition not available (inactive or drain)",
        "Requested partition configuration not available now"}) {
    Play("sbatch", "echo '" + words + "' >&2; exit 1");
    AwaitWaiting("has not taken the job yet: " + words);
  }
  ASSERT_OK(gang_->Observe().failure);
  Play("sbatch", "echo Invalid account >&2; exit 1");
  AwaitExit(0);
  const Gang::News news = gang_->Observe();
  EXPECT_THAT(news.failure, FailsWith("refuses the job: Invalid account"));
  EXPECT_FALSE(absl::IsUnavailable(news.failure));
  EXPECT_EQ(news.disruption, "");
}

TEST_F(SlurmLauncherTest, AGangThatWaitsCanBeStoppedWhileCommandsHang) {
  Play("squeue", "sleep 600");
  Start("command_timeout: 1s");
  Launch();
  AwaitWaiting("squeue did not answer within command_timeout (1s)");
  gang_->Terminate();
  EXPECT_EQ(AwaitExit(1).signal, SIGTERM);
  EXPECT_THAT(Calls("sbatch"), testing::IsEmpty());
}

TEST_F(SlurmLauncherTest, ExitsAreSeenDuringAnOutage) {
  Submit();
  StartNodes();
  Play("squeue", "echo Unable to contact slurm controller >&2; exit 1");
  ASSERT_OK(job().NoteExit(1, {.code = 3}, /*out_of_memory=*/false));
  EXPECT_EQ(AwaitExit(1).code, 3);
  AwaitRound();
  EXPECT_FALSE(gang_->Exit(0));
  EXPECT_EQ(gang_->Observe().disruption, "");
  EXPECT_EQ(gang_->Observe().waiting, "");
}

TEST_F(SlurmLauncherTest, AJobThatSlurmHasForgottenIsADisruption) {
  Submit();
  List("");
  EXPECT_EQ(AwaitExit(0).signal, SIGTERM);
  EXPECT_EQ(gang_->Observe().disruption, "Slurm job 7 is unknown to Slurm");
}

TEST_F(SlurmLauncherTest, AKillForMemoryIsKnownFromTheNodeOrFromSlurm) {
  Submit();
  StartNodes();
  ASSERT_OK(job().NoteExit(1, {.signal = SIGKILL}, /*out_of_memory=*/true));
  AwaitExit(1);
  EXPECT_TRUE(gang_->RanOutOfMemory(1));
  EXPECT_FALSE(gang_->RanOutOfMemory(0));
  List("7|OUT_OF_MEMORY|58:00|N/A|OutOfMemory|n[0-1]|NAME");
  EXPECT_EQ(AwaitExit(0).signal, SIGKILL);
  EXPECT_TRUE(gang_->RanOutOfMemory(0));
  EXPECT_EQ(gang_->Observe().disruption, "");
}

TEST_F(SlurmLauncherTest, AJobThatCannotSeeTheSharedFolderSaysSo) {
  Submit();
  List("7|FAILED|59:00|N/A|NonZeroExitCode|n0|NAME");
  EXPECT_FALSE(AwaitExit(0).ok());
  EXPECT_THAT(gang_->ExplainExit(0), HasSubstr("--shared-dir"));
  EXPECT_FALSE(gang_->RanOutOfMemory(0));
}

TEST_F(SlurmLauncherTest, RanksThatNeverStartFailTheAttempt) {
  Submit("start_timeout: 1s");
  List("7|RUNNING|59:00|N/A|None|n[0-1]|NAME");
  ASSERT_TRUE(Eventually([&] { return !gang_->Observe().failure.ok(); }));
  EXPECT_THAT(gang_->Observe().failure, FailsWith("start_timeout (1s)"));
  EXPECT_TRUE(absl::IsUnavailable(gang_->Observe().failure));
}

TEST_F(SlurmLauncherTest, ANodeThatGivesUpFailsTheAttemptWhileOthersRun) {
  Submit();
  StartNodes();
  ASSERT_OK(job().NoteFailure(1, "n1: /data: No such file"));
  ASSERT_TRUE(Eventually([&] { return !gang_->Observe().failure.ok(); }));
  EXPECT_THAT(gang_->Observe().failure, FailsWith("7 failed on n1: /data"));
}

TEST_F(SlurmLauncherTest, OnlyOurOwnStraysAreCancelled) {
  List(
      "1|PENDING|1:00|N/A|None||traind-a-1-0000-them\n"
      "2|PENDING|1:00|N/A|None||traind-a-1-0000-us\n"
      "3|COMPLETED|1:00|N/A|None||traind-b-1-0000-us\n"
      "4|PENDING|1:00|N/A|None||train.sh\n");
  const Path ours = Write(".traind-slurm/us/traind-a-1-0000-us/request", "");
  const Path theirs = Write(".traind-slurm/them/traind-a/request", "");
  Start();
  AwaitRound();
  EXPECT_THAT(Calls("scancel"),
              testing::AllOf(testing::Not(testing::IsEmpty()),
                             testing::Each("--name=traind-a-1-0000-us 2")));
  EXPECT_FALSE(Exists(ours));
  EXPECT_TRUE(Exists(theirs));
}

}  // namespace
}  // namespace traind
