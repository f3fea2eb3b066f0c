#include <cstdlib>

#include "common/fs/folders.h"
#include "tests/fake_driver.h"
#include "tests/system_test.h"

namespace traind {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::IsSupersetOf;
using testing::Not;

// Each check as "NAME STATUS".
Arguments Statuses(const Json& report) {
  Arguments all;
  for (const Json& check : report["checks"]) {
    all.push_back(absl::StrCat(check["name"].get<std::string>(), " ",
                               check["status"].get<std::string>()));
  }
  return all;
}

std::string Field(const Json& report, const std::string& name,
                  const char* field = "detail") {
  for (const Json& check : report["checks"]) {
    if (check["name"] == name) return check[field];
  }
  throw std::runtime_error("no check is named " + name);
}

class DoctorTest : public SystemTest {
 protected:
  // Runs copies of trainctl and traind beside a worker that is a script. It has
  // `cases` for its arguments, in which $REAL is the real worker. Other checks
  // pass at once, and a rank fails.
  CommandResult WithWorker(const std::string& cases, const Arguments& flags) {
    const Path bin = folder() / absl::StrCat("bin-", ++runs_);
    EXPECT_EQ(MakeFolders(bin), absl::OkStatus());
    for (const char* name : {"trainctl", "traind"})
      std::filesystem::copy_file(Binary(name), bin / name);
    const std::string script = absl::StrCat(
        "#!/bin/sh\nREAL=", Binary("traind-worker").string(),
        "\ncase \"$*\" in\n", cases,
        "\ncheck*) echo {} ;;\n*) echo no rank today >&2; exit 1 ;;\nesac\n");
    EXPECT_EQ(WriteFileAtomically(bin / "traind-worker", script, 0755),
              absl::OkStatus());
    Command command{.out = bin / "out", .err = bin / "err"};
    command.process = Unwrap(
        Process::Start({.command = With({bin / "trainctl", "doctor"}, flags),
                        .environment = {{"TMPDIR", folder()}},
                        .stdout_path = command.out,
                        .stderr_path = command.err}));
    return command.Wait();
  }

  Json ReportWithWorker(const std::string& cases) {
    return WithWorker(cases, {"-o", "json"}).json();
  }

 private:
  int runs_ = 0;
};

TEST_F(DoctorTest, WithoutAGpuItChecksTheCpuAndLeavesNothingBehind) {
  const FakeDriver driver("");
  // Its jobs must not go to the user's coordinator.
  setenv("TRAIND_CONFIG", (folder() / "absent.yaml").c_str(), 1);
  const size_t files = ListFolder(folder()).size();
  const CommandResult result =
      Trainctl({"doctor", "-o", "json", "--timeout=5m"});
  unsetenv("TRAIND_CONFIG");
  EXPECT_EQ(result.code, 0) << result.out;
  const Json report = result.json();
  EXPECT_EQ(report["ok"], true);
  EXPECT_THAT(
      Statuses(report),
      ElementsAre("libraries ok", "driver ok", "cuda skipped", "cpu ok",
                  "kernels on cpu ok", "Gloo ok", "fp32 job on 1 cpu rank ok",
                  "fp32 job on 2 cpu ranks ok",
                  "bf16_mixed job on 2 cpu ranks ok"));
  EXPECT_THAT(Field(report, "driver"), HasSubstr("no GPU"));
  EXPECT_THAT(Field(report, "fp32 job on 2 cpu ranks"),
              HasSubstr("of one CPU rank's"));
  for (const char* key : {"traind", "libtorch", "kernel", "glibc"})
    EXPECT_THAT(report["versions"][key].dump(), HasSubstr(".")) << key;
  EXPECT_EQ(report["versions"]["driver_cuda"], "13.1");
  EXPECT_GT(report["machine"]["memory_bytes"], 0);
  EXPECT_THAT(report["machine"]["processor"].get<std::string>(),
              Not(IsEmpty()));
  // Only the command's two streams are new.
  EXPECT_EQ(ListFolder(folder()).size(), files + 2);
}

TEST_F(DoctorTest, ChecksThatFailCrashOrHangAreReportedAndTheRestRun) {
  const Path pid = folder() / "pid";
  const CommandResult result = WithWorker(
      "'check device') echo the last words >&2; kill -SEGV $$ ;;\n"
      "'check kernels') echo $$ >" +
          pid.string() +
          "; exec sleep 1000 ;;\n"
          "'check driver') echo 'Error: it is broken' >&2; exit 1 ;;",
      {"-o", "json", "--timeout=10s"});
  EXPECT_EQ(result.code, 1);
  const Json report = result.json();
  EXPECT_EQ(report["ok"], false);
  EXPECT_THAT(Statuses(report),
              IsSupersetOf({"libraries ok", "driver failed", "cpu failed",
                            "kernels on cpu failed", "Gloo ok",
                            "bf16_mixed job on 2 cpu ranks failed"}));
  EXPECT_EQ(Field(report, "driver"), "it is broken");
  EXPECT_THAT(Field(report, "cpu"), HasSubstr("signal 11"));
  EXPECT_EQ(Field(report, "cpu", "output"), "the last words");
  EXPECT_THAT(Field(report, "kernels on cpu"), HasSubstr("within 10s"));
  EXPECT_FALSE(IsAlive(std::stoi(Unwrap(ReadWord(pid)))));
  EXPECT_THAT(Field(report, "fp32 job on 1 cpu rank", "output"),
              HasSubstr("no rank today"));
}

TEST_F(DoctorTest, ItSaysWhyItChecksNoGpu) {
  constexpr char kRealDriver[] = "'check driver') exec $REAL \"$@\" ;;";
  {
    const FakeDriver driver("80", /*error=*/"803");
    EXPECT_THAT(Field(ReportWithWorker(kRealDriver), "driver"),
                HasSubstr("error 803 (the fake driver's reason)"));
  }
  const FakeDriver driver("80 80");
  const Json report = ReportWithWorker(kRealDriver);
  EXPECT_THAT(Field(report, "driver"), HasSubstr("2 GPUs"));
  EXPECT_THAT(Field(report, "cuda"), HasSubstr("this build has no CUDA"));
}

TEST_F(DoctorTest, EachGpuIsCheckedAndTheJobsUseThemAll) {
  const auto report_with = [&](int gpus, const char* bf16) {
    return ReportWithWorker(absl::StrCat(
        R"('check libraries') echo '{"cuda": true}' ;;)", "\n",
        R"('check driver') echo '{"gpus": )", gpus, "}' ;;\n",
        R"(check*) echo chatter; echo "{\"detail\": \"$*\", \"bf16\": )", bf16,
        "}\" ;;"));
  };
  const Json two = report_with(2, "true");
  EXPECT_EQ(Field(two, "cuda:0"), "check device --gpu 0");
  EXPECT_EQ(Field(two, "kernels on cuda:1"), "check kernels --gpu 1");
  EXPECT_EQ(Field(two, "NCCL"), "check collectives --ranks 2 --gpus 2");
  EXPECT_THAT(Statuses(two),
              IsSupersetOf({"fp32 job on 2 cuda ranks failed",
                            "bf16_mixed job on 2 cuda ranks failed"}));
  const Json old = report_with(1, "false");
  EXPECT_EQ(Field(old, "Gloo"), "check collectives --ranks 2 --gpus 1");
  EXPECT_THAT(Statuses(old), testing::Contains("bf16_mixed job skipped"));
}

TEST_F(DoctorTest, CollectivesOnGpusThatAreNotThereFailWithTheCause) {
  const Json report = ReportWithWorker(
      "'check collectives'*) CUDA_VISIBLE_DEVICES= exec $REAL check "
      "collectives --ranks 2 --gpus 2 ;;");
  EXPECT_THAT(Field(report, "Gloo"),
              testing::ContainsRegex("no CUDA|is unusable"));
}

TEST_F(DoctorTest, ItShowsTheVariablesThatMatterAndNoSecret) {
  const std::map<std::string, std::string> variables = {
      {"NCCL_P2P_LEVEL", "NVL"},
      {"HF_TOKEN", "hush"},
      {"NVIDIA_API_KEY", "hush"},
      {"TORCH_HUB_TOKEN", "hush"},
      {"PYTORCH_INDEX", "https://ann:hush@localhost/"},
      {"UNRELATED", "hush"}};
  for (const auto& [name, value] : variables)
    setenv(name.c_str(), value.c_str(), 1);
  const CommandResult text = WithWorker("", {});
  const Json report = ReportWithWorker("");
  for (const auto& [name, value] : variables) unsetenv(name.c_str());
  EXPECT_THAT(text.out, HasSubstr("NCCL_P2P_LEVEL=NVL"));
  EXPECT_THAT(text.out, HasSubstr("FAILED   fp32 job on 1 cpu rank"));
  EXPECT_THAT(text.out, HasSubstr("5 passed, 3 failed, 1 skipped"));
  EXPECT_EQ(report["environment"]["TORCH_HUB_TOKEN"], "(hidden)");
  EXPECT_THAT(text.out + text.err + report.dump(), Not(HasSubstr("hush")));
}

TEST_F(DoctorTest, ATimeoutMustBeATime) {
  for (const char* flag : {"--timeout=soon", "--timeout=0s", "--timeout=-1s"}) {
    const CommandResult result = Trainctl({"doctor", flag});
    EXPECT_EQ(result.code, 2);
    EXPECT_THAT(result.err, HasSubstr("--timeout"));
  }
}

}  // namespace
}  // namespace traind
