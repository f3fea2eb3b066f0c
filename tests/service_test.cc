#include <csignal>
#include <map>
#include <thread>
#include "absl/strings/match.h"
#include "common/fs/folders.h"
#include "common/net/rpc.h"
#include "common/spec/spec.h"
#include "tests/served_test.h"
#include "traind/v1/error_details.pb.h"
#include "traind/v1/job_service.grpc.pb.h"

namespace traind {
namespace {

using testing::HasSubstr;
using ServiceTest = ServedTest;

TEST_F(ServiceTest, AJobIsSubmittedWatchedAndListed) {
  const std::string id = Submit({"trainer.train_steps=5"});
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

  const Json job = Call({"get", id, "-o", "json"}).json();
  EXPECT_THAT(Call({"metrics", id, "--points", "2"}).out,
              testing::ContainsRegex("STEP .*\n +3 .*\n +5 "));
  EXPECT_EQ(job["attempt"], 1);
  EXPECT_TRUE(
      Exists(job["output_dir"].get<std::string>() + "/model/config.json"));
  EXPECT_EQ(Call({"list", "-o", "json"}).json()["jobs"], Json::array({job}));
  EXPECT_EQ(ParseLines(Call({"watch", id, "-o", "json"}).out),
            ParseLines(watch.out));
}

TEST_F(ServiceTest, AThousandSubmissionsAcrossACrashGiveAThousandJobsInOrder) {
  constexpr int kClients = 16, kJobs = 1000;
  const v1::JobSpec spec = Get(Submit({kEndless})).spec();
  const Endpoint endpoint = coordinator_->endpoint();
  std::vector<std::vector<std::string>> ids(kClients);
  std::atomic<int> next = 0, connected = 0;
  std::vector<std::jthread> threads;
  threads.reserve(kClients);
  for (std::vector<std::string>& own : ids) {
    threads.emplace_back([&] {
      const Client client(endpoint);
      Unwrap(client.GetServer());
      ++connected;
      v1::SubmitJobRequest request;
      *request.mutable_spec() = spec;
      for (int number; (number = next++) < kJobs;) {
        request.set_request_id(absl::StrCat(number));
        own.push_back(Unwrap(client.Submit(request)).id());
        EXPECT_EQ(Unwrap(client.Submit(request)).id(), own.back());
      }
    });
  }
  EXPECT_TRUE(
      Eventually([&] { return connected == kClients && next > kJobs / 2; }));
  KillCoordinator();
  StartCoordinator();
  threads.clear();

  std::map<std::string, int> places;
  for (const v1::Job& job : Unwrap(client_->List()))
    places.emplace(job.id(), places.size());
  EXPECT_EQ(places.size(), 1 + kJobs);
  for (const std::vector<std::string>& own : ids) {
    EXPECT_TRUE(std::ranges::is_sorted(
        own, {}, [&](const std::string& id) { return places.at(id); }));
  }
}

TEST_F(ServiceTest, CancelLeavesNoRankAndFreesTheSlots) {
  const std::string id = Submit({kEndless});
  const std::string next = Submit({"trainer.train_steps=1"});
  const v1::Job job = AwaitTraining(id);
  EXPECT_GT(job.eta_seconds(), 0);
  EXPECT_EQ(Get(next).state(), v1::Job::QUEUED);
  EXPECT_EQ(Call({"delete", id}).code, 1);
  EXPECT_EQ(Call({"cancel", id, "-o", "json"}).json()["state"], "CANCELLED");
  for (const v1::Rank& rank : job.ranks()) EXPECT_FALSE(IsAlive(rank.pid()));
  EXPECT_EQ(Call({"wait", id}).code, 1);
  EXPECT_EQ(Call({"wait", next}).code, 0);
}

TEST_F(ServiceTest, ErrorsNameTheirFieldAndValidateOnlyStoresNothing) {
  const Json job =
      Call({"submit", spec_, "--validate-only", "-o", "json"}).json();
  EXPECT_EQ(job["id"], "");
  EXPECT_EQ(job["spec"]["max_restarts"], 3);
  EXPECT_EQ(
      Call({"submit", spec_, "--validate-only"}, {"resources.ranks=3"}).code,
      2);
  EXPECT_TRUE(Unwrap(client_->List()).empty());

  v1::JobService::Stub stub(OpenChannel(coordinator_->endpoint()));
  const auto field_at_fault = [&](auto method, const auto& request,
                                  auto response) {
    grpc::ClientContext context;
    Authorize(context, coordinator_->endpoint().token);
    v1::RpcStatus status;
    v1::BadRequest details;
    EXPECT_TRUE(status.ParseFromString(
        (stub.*method)(&context, request, &response).error_details()));
    EXPECT_EQ(status.code(), grpc::INVALID_ARGUMENT);
    EXPECT_EQ(status.details().at(0).type_url(),
              "type.googleapis.com/google.rpc.BadRequest");
    EXPECT_TRUE(details.ParseFromString(status.details(0).value()));
    return details.field_violations().at(0).field();
  };
  using Stub = v1::JobService::Stub;
  v1::SubmitJobRequest submit;
  *submit.mutable_spec() = Unwrap(LoadSpec(spec_, {}));
  submit.mutable_spec()->mutable_checkpoint()->set_every("soon");
  EXPECT_EQ(field_at_fault(&Stub::SubmitJob, submit, v1::SubmitJobResponse()),
            "checkpoint.every");
  submit.mutable_spec()->set_name(std::string(kMaxSpecBytes, 'n'));
  EXPECT_EQ(field_at_fault(&Stub::SubmitJob, submit, v1::SubmitJobResponse()),
            "spec");
  v1::ListJobsRequest list;
  list.set_page_token("x");
  EXPECT_EQ(field_at_fault(&Stub::ListJobs, list, v1::ListJobsResponse()),
            "page_token");
  list.set_page_size(-1);
  EXPECT_EQ(field_at_fault(&Stub::ListJobs, list, v1::ListJobsResponse()),
            "page_size");
}

TEST_F(ServiceTest, AWatcherThatStallsHoldsNobodyUpAndMissesNothing) {
  const std::string id = Submit({"trainer.train_steps=50"});
  const Command watch = StartCall({"watch", id, "-o", "json"});
  ASSERT_TRUE(Eventually([&] { return !Unwrap(ReadFile(watch.out)).empty(); }));
  watch.process->Signal(SIGSTOP);
  const CommandResult other = Call({"watch", id, "-o", "json"});
  EXPECT_EQ(other.code, 0);
  watch.process->Signal(SIGCONT);
  EXPECT_EQ(ParseLines(watch.Wait().out), ParseLines(other.out));
}

TEST_F(ServiceTest, AWatcherGivesUpOnACoordinatorThatStaysAway) {
  const Command watch = StartCall(
      {"watch", Submit({kEndless}), "-o", "json", "--retry-for", "200ms"});
  ASSERT_TRUE(Eventually([&] { return !Unwrap(ReadFile(watch.out)).empty(); }));
  KillCoordinator();
  EXPECT_EQ(watch.Wait().code, 3);
}

TEST_F(ServiceTest, FilesAreUploadedOnceAndResultsDownloaded) {
  Train("base", {"trainer.train_steps=1"});
  Write("base/model/pytorch_model.bin", "never sent");
  const std::string orders = Unwrap(ReadFile(folder() / "orders.jsonl"));
  for (const char* name : {"parts/1/a.jsonl", "parts/2/a.jsonl"})
    Write(name, orders);
  flags_.resize(2);
  StartCoordinator();
  const Arguments overrides = {"model={from: base}", "trainer.train_steps=2",
                               "data.train.0.path=parts/*/a.jsonl",
                               "data.eval=[{path: parts/, name: all}]",
                               "eval.max_tokens=1000"};
  const CommandResult first = Call({"submit", spec_, "-o", "json"}, overrides);
  EXPECT_THAT(first.err, testing::AllOf(HasSubstr("model.safetensors"),
                                        testing::Not(HasSubstr(".bin"))));
  const std::string id = first.json()["id"];
  EXPECT_EQ(Call({"wait", id}).code, 0);
  EXPECT_EQ(Call({"download", id, folder() / "fetched", "--checkpoints"}).code,
            0);
  Train("local", overrides);
  ExpectSameRun("local", "fetched");
  EXPECT_EQ(OutputFolder(folder() / "fetched").ListCheckpoints().size(), 1);
  EXPECT_EQ(Call({"download", id, folder() / "local"}).code, 2);

  const CommandResult run =
      Call({"run", spec_, "--output-dir", folder() / "mirror", "-o", "json"},
           overrides);
  EXPECT_THAT(run.err, testing::Not(HasSubstr("Uploading")));
  ExpectSameRun("local", "mirror");
  const CommandResult again =
      Call({"run", spec_, "--output-dir", folder() / "mirror", "-o", "json"},
           overrides);
  EXPECT_THAT(again.err, HasSubstr("had finished"));
  EXPECT_EQ(Call({"download", id, folder() / "mirror"}).code, 2);

  for (const CommandResult& result : {first, run, again}) {
    EXPECT_FALSE(ListFolder(state_ / "uploads/admin/blobs").empty());
    EXPECT_FALSE(ListFolder(state_ / "jobs/admin").empty());
    EXPECT_EQ(Call({"delete", result.json()["id"]}).code, 0);
  }
  EXPECT_THAT(ListFolder(state_ / "uploads/admin/blobs"), testing::IsEmpty());
  EXPECT_THAT(ListFolder(state_ / "jobs/admin"), testing::IsEmpty());
  EXPECT_THAT(Call({"get", id}).err, HasSubstr("there is no job"));
  EXPECT_THAT(Call({"run", spec_, "--output-dir", folder() / "mirror"}).err,
              HasSubstr("holds another job's results"));
  EXPECT_THAT(Call({"submit", spec_}, {"resources.ranks=3"}).err,
              testing::StartsWith("Error: resources.ranks"));
}

TEST_F(ServiceTest, BashCompletesVerbsFlagsAndJobs) {
  const std::string id = Submit({"trainer.train_steps=1"});
  const Path script = Write("completion", Trainctl({"completion", "bash"}).out);
  const auto complete = [&](const std::string& words) {
    const Path out = folder() / "completed";
    RemoveAll(out);
    const std::string program =
        absl::StrCat("source \"$0\"; COMP_WORDS=(\"$1\" ", words,
                     "); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _trainctl; "
                     "echo -n \"${COMPREPLY[*]}\"");
    Unwrap(Process::Start({.command = {"/bin/bash", "-c", program, script,
                                       Binary("trainctl")},
                           .environment = {{"TRAIND_CONFIG", config_}},
                           .stdout_path = out}))
        ->Wait();
    return Unwrap(ReadFile(out));
  };
  EXPECT_EQ(complete("wa"), "watch wait");
  EXPECT_EQ(complete("-o json data s"), "stats show");
  EXPECT_EQ(complete("logs --f"), "--follow");
  EXPECT_EQ(complete("pause ''"), id);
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
    EXPECT_EQ(Summary(absl::StrCat("out", signal))["state"], "PAUSED");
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
