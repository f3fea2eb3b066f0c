#include <grpcpp/generic/generic_stub.h>

#include <csignal>
#include <future>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "client/client.h"
#include "client/local_coordinator.h"
#include "common/rpc.h"
#include "tests/system_test.h"

namespace traind {
namespace {

using testing::HasSubstr;

constexpr char kEndless[] = "trainer.train_steps=1000000";

class ServiceTest : public SystemTest {
 protected:
  void StartCoordinator() {
    coordinator_.reset();
    coordinator_ = Unwrap(LocalCoordinator::Start(Binary("traind"), state_, 2));
  }
  void SetUp() override { StartCoordinator(); }

  CommandResult Call(Arguments arguments, const Arguments& overrides = {}) {
    arguments.insert(arguments.end(), {"--config", state_ / "client.yaml"});
    return Trainctl(arguments, overrides);
  }

  std::string Submit(const std::string& assignment) {
    return std::string(
        absl::StripSuffix(Call({"submit", spec_}, {assignment}).out, "\n"));
  }

  Json Get(const std::string& id) {
    return Call({"get", id, "-o", "json"}).json();
  }

  // The pids of its ranks.
  std::vector<int> AwaitTraining(const std::string& id) {
    Json job;
    EXPECT_TRUE(Eventually([&] { return (job = Get(id))["step"] > 0; })) << job;
    EXPECT_EQ(job["state"], "RUNNING");
    return {job["ranks"][0]["pid"], job["ranks"][1]["pid"]};
  }

  // Sends an empty message with no token, and takes one reply.
  grpc::StatusCode CallWithoutToken(const std::string& method) {
    grpc::GenericStub stub(OpenChannel(coordinator_->endpoint().address));
    grpc::ClientContext context;
    const grpc::Slice empty;
    const grpc::ByteBuffer request(&empty, 1);
    grpc::ByteBuffer response;
    std::promise<grpc::StatusCode> done;
    stub.UnaryCall(&context, method, {}, &request, &response,
                   [&](const grpc::Status& status) {
                     done.set_value(status.error_code());
                   });
    return done.get_future().get();
  }

  const Path state_ = folder() / "state";
  std::unique_ptr<LocalCoordinator> coordinator_;
};

TEST_F(ServiceTest, AJobIsSubmittedWatchedAndListed) {
  const std::string id = Submit("trainer.train_steps=5");
  const CommandResult watch = Call({"watch", id, "-o", "json"});
  EXPECT_EQ(watch.code, 0);
  std::vector<std::string> states;
  int sequence = 0;
  int step = 0;
  for (const Json& event : ParseLines(watch.out)) {
    EXPECT_EQ(event["sequence"], ++sequence);
    if (event.contains("job")) states.push_back(event["job"]["state"]);
    if (!event.contains("metrics")) continue;
    EXPECT_EQ(event["metrics"]["step"], ++step);
  }
  EXPECT_THAT(states, testing::ElementsAre("QUEUED", "STARTING", "RUNNING",
                                           "SUCCEEDED"));
  EXPECT_EQ(step, 5);

  const Json job = Get(id);
  EXPECT_EQ(job["attempt"], 1);
  EXPECT_TRUE(
      Exists(job["output_dir"].get<std::string>() + "/model/config.json"));
  EXPECT_EQ(Call({"list", "-o", "json"}).json()["jobs"], Json::array({job}));
  EXPECT_EQ(ParseLines(Call({"watch", id, "-o", "json"}).out),
            ParseLines(watch.out));
}

TEST_F(ServiceTest, ListGoesThroughEveryPage) {
  const std::string first = Submit(kEndless);
  const Client client(coordinator_->endpoint());
  const v1::JobSpec spec = Unwrap(client.Get(first)).spec();
  std::string last;
  for (int i = 0; i < 120; ++i) last = Unwrap(client.Submit(spec)).id();
  const std::vector<v1::Job> jobs = Unwrap(client.List());
  ASSERT_EQ(jobs.size(), 121);
  EXPECT_EQ(jobs.back().id(), last);
}

TEST_F(ServiceTest, CancelLeavesNoRankAndFreesTheSlots) {
  const std::string id = Submit(kEndless);
  const std::string next = Submit("trainer.train_steps=1");
  const std::vector<int> pids = AwaitTraining(id);
  EXPECT_EQ(Get(next)["state"], "QUEUED");
  EXPECT_EQ(Call({"cancel", id, "-o", "json"}).json()["state"], "CANCELLED");
  for (const int pid : pids) EXPECT_FALSE(IsAlive(pid));
  EXPECT_EQ(Call({"wait", id}).code, 1);
  EXPECT_EQ(Call({"wait", next}).code, 0);
}

TEST_F(ServiceTest, ARanksDeathFailsTheJobAndLeavesNoOtherRank) {
  for (const int rank : {0, 1}) {
    const std::string id = Submit(kEndless);
    const std::vector<int> pids = AwaitTraining(id);
    kill(pids[rank], SIGKILL);
    const CommandResult result = Call({"wait", id});
    EXPECT_EQ(result.code, 1);
    EXPECT_THAT(result.err, HasSubstr(absl::StrCat("rank ", rank,
                                                   " was killed by signal 9")));
    EXPECT_FALSE(IsAlive(pids[1 - rank]));
  }
}

TEST_F(ServiceTest, SigtermToOneRankStopsAllAtTheSameStep) {
  const std::string id = Submit(kEndless);
  kill(AwaitTraining(id)[1], SIGTERM);
  EXPECT_THAT(Call({"wait", id}).err, HasSubstr("told to stop during step"));
}

TEST_F(ServiceTest, AKilledCoordinatorLeavesNoRankAndKeepsItsJobs) {
  const std::string running = Submit(kEndless);
  const std::string queued = Submit("trainer.train_steps=1");
  const std::vector<int> pids = AwaitTraining(running);
  coordinator_->process().Signal(SIGKILL);
  EXPECT_TRUE(
      Eventually([&] { return !IsAlive(pids[0]) && !IsAlive(pids[1]); }));
  EXPECT_EQ(Call({"list"}).code, 3);

  StartCoordinator();
  EXPECT_THAT(Call({"wait", running}).err,
              HasSubstr("the coordinator stopped"));
  EXPECT_EQ(Summary(Get(running)["output_dir"])["state"], "FAILED");
  EXPECT_EQ(Call({"wait", queued}).code, 0);
}

TEST_F(ServiceTest, EveryCallNeedsTheTokenButHealthAndReflection) {
  for (const char* method :
       {"JobService/SubmitJob", "JobService/GetJob", "JobService/ListJobs",
        "JobService/WatchJob", "JobService/CancelJob", "WorkerService/Register",
        "WorkerService/Report"}) {
    EXPECT_EQ(CallWithoutToken(absl::StrCat("/traind.v1.", method)),
              grpc::UNAUTHENTICATED)
        << method;
  }
  EXPECT_EQ(CallWithoutToken("/grpc.health.v1.Health/Check"), grpc::OK);
  EXPECT_EQ(CallWithoutToken(
                "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"),
            grpc::OK);

  const Path wrong = folder() / "wrong.yaml";
  ASSERT_OK(
      WriteEndpoint(wrong, {coordinator_->endpoint().address, RandomHex(32)}));
  EXPECT_EQ(Trainctl({"--config", wrong, "list"}).code, 3);
  using std::filesystem::perms;
  EXPECT_EQ(std::filesystem::status(state_ / "client.yaml").permissions(),
            perms::owner_read | perms::owner_write);
}

TEST_F(ServiceTest, RefusesATakenStateFolderOrPortAndAnOpenAddress) {
  const auto exit_code = [&](const Path& state, const std::string& listen) {
    return Unwrap(Process::Start({.command = {Binary("traind"), "--state-dir",
                                              state, "--listen", listen}}))
        ->Wait()
        .code;
  };
  EXPECT_EQ(exit_code(state_, "127.0.0.1:0"), 1);
  EXPECT_EQ(exit_code(folder() / "other", coordinator_->endpoint().address), 1);
  EXPECT_EQ(exit_code(folder() / "other", "0.0.0.0:0"), 2);
}

// Processes other than this one whose TMPDIR is `folder`.
int CountProcessesIn(const Path& folder) {
  int count = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    count += absl::StrContains(ReadFile(entry.path() / "environ").value_or(""),
                               "TMPDIR=" + folder.string());
  }
  return count;
}

TEST_F(SystemTest, NothingOutlivesRun) {
  std::signal(SIGHUP, SIG_DFL);
  for (const int signal : {SIGINT, SIGHUP, SIGKILL}) {
    const Path output = folder() / absl::StrCat("out", signal);
    const Command run =
        Start({"run", spec_, "--output-dir", output}, {kEndless});
    ASSERT_TRUE(Eventually([&] {
      return !ReadFile(output / "metrics.jsonl").value_or("").empty();
    }));
    EXPECT_EQ(CountProcessesIn(folder()), 4);
    run.process->Signal(signal);
    EXPECT_EQ(run.Wait().code, signal == SIGKILL ? -SIGKILL : 1);
    EXPECT_TRUE(Eventually([&] { return CountProcessesIn(folder()) == 0; }));
  }
  for (const int signal : {SIGINT, SIGHUP}) {
    EXPECT_EQ(Summary(absl::StrCat("out", signal))["state"], "CANCELLED");
  }
}

TEST_F(ServiceTest, ASecondInterruptEndsRunThoughTheCoordinatorHangs) {
  const Command run =
      Start({"run", spec_, "--config", state_ / "client.yaml"}, {kEndless});
  ASSERT_TRUE(Eventually(
      [&] { return absl::StrContains(Unwrap(ReadFile(run.err)), "step 1/"); }));
  coordinator_->process().Signal(SIGSTOP);
  run.process->Signal(SIGINT);
  run.process->Signal(SIGTERM);
  EXPECT_EQ(run.Wait().code, 1);
  coordinator_->process().Signal(SIGCONT);
}

}  // namespace
}  // namespace traind
