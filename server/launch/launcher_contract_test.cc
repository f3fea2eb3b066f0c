// Tests what every launcher promises. A launcher joins this suite with a class
// like LocalSite, which lets the tests play its ranks, and an entry in Sites.

#include <fcntl.h>
#include <sys/stat.h>

#include <csignal>
#include <memory>
#include <string>

#include "common/fs/folders.h"
#include "common/job/output_folder.h"
#include "common/testing/test_util.h"
#include "server/launch/kubernetes/fake_cluster.h"
#include "server/launch/kubernetes/launcher.h"
#include "server/launch/kubernetes/settings.h"
#include "server/launch/local_launcher.h"
#include "server/launch/slurm/launcher.h"
#include "server/launch/slurm/settings.h"
#include "server/launch/slurm/test_cluster.h"

namespace traind {
namespace {

constexpr int kSlots = 3;
constexpr int kRanks = 2;

// Each rank is a shell script that writes down its token and its pid, and then
// waits to read its exit code from a named pipe.
class ScriptedRanks {
 public:
  explicit ScriptedRanks(Path folder) : folder_(std::move(folder)) {
    EXPECT_EQ(WriteFileAtomically(worker(), R"(#!/bin/sh
cd "${0%/*}"
until [ "$1" = --rank ]; do shift; done
[ -e ignore-sigterm ] && trap '' TERM
echo "$TRAIND_RANK_TOKEN" > "token-$2"
echo $$ > "pid-$2"
read code < "code-$2"
exit "$code"
)",
                                  0700),
              absl::OkStatus());
    for (int rank = 0; rank < kRanks; ++rank)
      EXPECT_EQ(mkfifo(FileOf("code", rank).c_str(), 0600), 0);
  }

  void IgnoreSigterm() {
    ASSERT_OK(WriteFileAtomically(folder_ / "ignore-sigterm", ""));
  }
  bool IsRunning(int rank) {
    const absl::StatusOr<std::string> pid = ReadWord(FileOf("pid", rank));
    // A process that has exited has no command line, even before it is reaped.
    return pid.ok() &&
           !ReadFile("/proc/" + *pid + "/cmdline").value_or("").empty();
  }
  std::string TokenOf(int rank) {
    return Unwrap(ReadWord(FileOf("token", rank)));
  }
  void End(int rank, int code) {
    ASSERT_OK(Unwrap(File::Open(FileOf("code", rank), O_WRONLY))
                  .Write(absl::StrCat(code, "\n")));
  }

 protected:
  const Path& folder() const { return folder_; }
  Path worker() const { return folder_ / "traind-worker"; }

 private:
  Path FileOf(const char* name, int rank) const {
    return folder_ / absl::StrCat(name, "-", rank);
  }

  const Path folder_;
};

class LocalSite : public ScriptedRanks {
 public:
  using ScriptedRanks::ScriptedRanks;

  std::unique_ptr<Launcher> NewLauncher() {
    return std::make_unique<LocalLauncher>(worker(), Machine{.slots = kSlots},
                                           /*ranks_survive=*/false);
  }
};

// Each rank runs on a node of its own, under real Slurm daemons.
class SlurmSite : public ScriptedRanks {
 public:
  using ScriptedRanks::ScriptedRanks;
  ~SlurmSite() {
    // The nodes then kill their ranks, which spares the next test KillWait.
    RemoveAll(folder() / ".traind-slurm");
    TestCluster::Get().CancelAll();
  }

  static std::string WhyUnavailable() {
    return TestCluster::Get().why_unavailable();
  }
  std::unique_ptr<Launcher> NewLauncher() {
    // A node runs the traind-worker that lies beside it.
    const Path node = folder() / "node", path = folder() / "settings.yaml";
    if (!Exists(node))
      std::filesystem::copy_file("worker/test_slurm_node", node);
    EXPECT_EQ(WriteFileAtomically(
                  path, absl::StrCat("time_limit: 1h\npoll_interval: 200ms\n",
                                     "worker: ", node.string(), "\nbin_dir: ",
                                     TestCluster::Get().bin().string())),
              absl::OkStatus());
    return std::make_unique<SlurmLauncher>(Unwrap(LoadSlurmSettings(path)),
                                           kSlots, "test", folder());
  }
};

// Each rank is one pod of a fake cluster.
class KubernetesSite {
 public:
  explicit KubernetesSite(const Path& folder)
      : site_{.identity = "test", .shared_dir = folder} {
    const Path path = folder / "settings.yaml";
    EXPECT_EQ(WriteFileAtomically(path, "{image: i, shared_volume_claim: c}"),
              absl::OkStatus());
    site_.settings = Unwrap(LoadKubernetesSettings(path));
  }

  std::unique_ptr<Launcher> NewLauncher() {
    return std::make_unique<KubernetesLauncher>(site_, kSlots,
                                                cluster_.Connect());
  }
  void IgnoreSigterm() { cluster_.IgnoreSigterm(); }
  bool IsRunning(int rank) { return cluster_.IsRunning(rank); }
  std::string TokenOf(int /*rank*/) {
    return cluster_.SecretValue(kRankTokenVariable);
  }
  void End(int rank, int code) { cluster_.EndPod(rank, code); }

 private:
  Site site_;
  FakeCluster cluster_;
};

template <typename RankSite>
class LauncherContractTest : public FolderTest {
 protected:
  void SetUp() override {
    if constexpr (requires { RankSite::WhyUnavailable(); }) {
      const std::string reason = RankSite::WhyUnavailable();
      if (!reason.empty()) GTEST_SKIP() << reason;
    }
  }

  // Starts the launcher, and returns a gang whose ranks all run.
  std::unique_ptr<Gang> Launch() {
    const OutputFolder output(folder());
    for (const Path& path : {output.logs(), output.Staging(1)})
      EXPECT_EQ(MakeFolders(path), absl::OkStatus());
    launcher_->Start();
    std::unique_ptr<Gang> gang = Unwrap(launcher_->Launch(
        {.coordinator = {.address = "coordinator:1", .token = "secret"},
         .job_id = "job",
         .attempt = 1,
         .output_dir = folder(),
         .ranks = kRanks,
         .ranks_per_node = launcher_->machine().max_ranks_per_node}));
    EXPECT_TRUE(Eventually([&] {
      return CountRunning() == kRanks && gang->Observe().waiting.empty();
    }));
    return gang;
  }

  int CountRunning() {
    int count = 0;
    for (int rank = 0; rank < kRanks; ++rank) count += site_.IsRunning(rank);
    return count;
  }

  RankSite site_{folder()};
  const std::unique_ptr<Launcher> launcher_ = site_.NewLauncher();
};

ExitStatus AwaitExit(Gang& gang, int rank) {
  EXPECT_TRUE(Eventually([&] { return gang.Exit(rank).has_value(); }));
  return gang.Exit(rank).value();
}

using Sites = testing::Types<LocalSite, KubernetesSite, SlurmSite>;
TYPED_TEST_SUITE(LauncherContractTest, Sites);

TYPED_TEST(LauncherContractTest, OffersItsSlotsAndSomeCores) {
  EXPECT_EQ(this->launcher_->machine().slots, kSlots);
  EXPECT_GE(this->launcher_->machine().cores, 1);
}

TYPED_TEST(LauncherContractTest, RanksGetAnAddressAndTheNameToVerify) {
  const Endpoint endpoint = this->launcher_->EndpointForRanks(
      {.on_host = {.address = "near:1",
                   .ca_certificate = "pem",
                   .server_name = "far"},
       .advertised = {.address = "far:1", .ca_certificate = "pem"}});
  EXPECT_EQ(endpoint.address, this->launcher_->machine().max_ranks_per_node == 0
                                  ? "near:1"
                                  : "far:1");
  EXPECT_EQ(endpoint.ca_certificate, "pem");
  EXPECT_EQ(endpoint.server_name, "far");
}

TYPED_TEST(LauncherContractTest, EveryRankRunsWithTheAttemptsToken) {
  const std::unique_ptr<Gang> gang = this->Launch();
  for (int rank = 0; rank < kRanks; ++rank) {
    EXPECT_EQ(this->site_.TokenOf(rank), "secret");
    EXPECT_FALSE(gang->Exit(rank));
  }
  EXPECT_EQ(gang->Observe().disruption, "");
  ASSERT_OK(gang->Observe().failure);
}

TYPED_TEST(LauncherContractTest, EachRankHasAnExitOfItsOwn) {
  const std::unique_ptr<Gang> gang = this->Launch();
  this->site_.End(1, 7);
  EXPECT_EQ(AwaitExit(*gang, 1).code, 7);
  EXPECT_FALSE(gang->Exit(0));
  this->site_.End(0, 0);
  EXPECT_TRUE(AwaitExit(*gang, 0).ok());
  EXPECT_EQ(AwaitExit(*gang, 1).code, 7);
}

TYPED_TEST(LauncherContractTest, TerminateSendsSigtermAndIsNoDisruption) {
  const std::unique_ptr<Gang> gang = this->Launch();
  gang->Terminate();
  for (int rank = 0; rank < kRanks; ++rank)
    EXPECT_EQ(AwaitExit(*gang, rank).signal, SIGTERM);
  EXPECT_EQ(gang->Observe().disruption, "");
}

TYPED_TEST(LauncherContractTest, TerminateLetsRanksFinishSaving) {
  this->site_.IgnoreSigterm();
  const std::unique_ptr<Gang> gang = this->Launch();
  gang->Terminate();
  this->site_.End(0, 0);
  EXPECT_TRUE(AwaitExit(*gang, 0).ok());
  EXPECT_TRUE(this->site_.IsRunning(1));
}

TYPED_TEST(LauncherContractTest, KillEndsRanksThatIgnoreSigterm) {
  this->site_.IgnoreSigterm();
  const std::unique_ptr<Gang> gang = this->Launch();
  gang->Kill();
  for (int rank = 0; rank < kRanks; ++rank)
    EXPECT_FALSE(AwaitExit(*gang, rank).ok());
  EXPECT_EQ(this->CountRunning(), 0);
}

TYPED_TEST(LauncherContractTest, DestroyingAGangEndsItsRanks) {
  this->site_.IgnoreSigterm();
  this->Launch().reset();
  EXPECT_TRUE(Eventually([&] { return this->CountRunning() == 0; }));
}

TYPED_TEST(LauncherContractTest, TheNextLauncherAdoptsRanksByTheirName) {
  std::unique_ptr<Gang> launched = this->Launch();
  const std::string name = launched->Name();
  this->launcher_->Stop();
  if (this->launcher_->leaves_ranks()) launched.reset();

  const std::unique_ptr<Launcher> next = this->site_.NewLauncher();
  const std::unique_ptr<Gang> adopted = next->Adopt(name);
  next->Start();
  EXPECT_EQ(adopted->Name(), name);
  this->site_.End(1, 0);
  AwaitExit(*adopted, 1);
  EXPECT_FALSE(adopted->Exit(0));
  EXPECT_TRUE(this->site_.IsRunning(0));
  adopted->Terminate();
  AwaitExit(*adopted, 0);
  EXPECT_EQ(this->CountRunning(), 0);
}

TYPED_TEST(LauncherContractTest, RanksOfAnotherLauncherCountAsGone) {
  const std::unique_ptr<Gang> gang = this->launcher_->Adopt("elsewhere");
  this->launcher_->Start();
  for (int rank = 0; rank < kRanks; ++rank)
    EXPECT_FALSE(AwaitExit(*gang, rank).ok());
}

}  // namespace
}  // namespace traind
