#ifndef SERVER_LAUNCH_SLURM_TEST_CLUSTER_H_
#define SERVER_LAUNCH_SLURM_TEST_CLUSTER_H_

#include <sched.h>
#include <unistd.h>

#include <cstdlib>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "common/system/process.h"
#include "common/testing/test_util.h"

namespace traind {

// Runs a real slurmctld and two slurmd for all the tests of a binary. The first
// call of Get moves its thread into a new network namespace, and sets
// SLURM_CONF.
class TestCluster {
 public:
  static TestCluster& Get() {
    static TestCluster cluster;
    return cluster;
  }

  // Is empty if the cluster runs.
  const std::string& why_unavailable() const { return why_unavailable_; }
  Path bin() const { return slurm_ / "bin"; }

  // Returns once no job is left.
  void CancelAll() {
    if (daemons_.empty()) return;
    Run({bin() / "scancel", "--me"});
    EXPECT_TRUE(Eventually(
        [&] { return Run({bin() / "squeue", "--noheader"}).empty(); }));
  }

 private:
  // FolderTest moves the cache, so it is read before any test starts.
  // NOLINTNEXTLINE(bugprone-throwing-static-initialization)
  static inline const std::string kCache = UserCacheFolder();
  // Slurm cannot resolve names on a machine that has only 127.0.0.1.
  static constexpr char kAddress[] = "192.0.2.1";

  TestCluster() {
    slurm_ = Run({"XDG_CACHE_HOME=" + kCache, "tools/env/slurm.sh"});
    if (slurm_.empty()) {
      slurm_ = "/";
      why_unavailable_ = "Debian's Slurm cannot be had without apt";
    } else if (Run({"sh", "-c", "command -v ip || true"}).empty()) {
      why_unavailable_ = "ip is not installed";
    } else if (unshare(CLONE_NEWNET) != 0) {
      why_unavailable_ = "there is no right to make network namespaces";
    } else {
      Start();
    }
  }

  void Start() {
    Run({"ip", "link", "set", "lo", "up"});
    Run({"ip", "address", "add", kAddress, "dev", "lo"});
    const Path& folder = folder_->path();
    const std::string settings = absl::StrReplaceAll(
        Unwrap(ReadFile("server/launch/slurm/testdata/slurm.conf")),
        {{"@SLURM@", slurm_.string()},
         {"@FOLDER@", folder.string()},
         {"@CONTROLLER@", kAddress},
         {"@NODE0@", kAddress},
         {"@NODE1@", kAddress},
         {" @GRES@", ""}});
    ASSERT_OK(WriteFileAtomically(folder / "slurm.conf", settings));
    setenv("SLURM_CONF", (folder / "slurm.conf").c_str(), 1);
    StartDaemon({bin() / "slurmctld", "-D"});
    for (const char* node : {"node0", "node1"})
      StartDaemon(
          {bin() / "slurmd", "-D", "-N", node, "-d", bin() / "slurmstepd"});
    EXPECT_TRUE(Eventually([&] {
      return Run({bin() / "sinfo", "--noheader", "--partition=main",
                  "--format=%D %t"}) == "2 idle";
    })) << ReadFile(folder / "log").value_or("");
  }

  void StartDaemon(std::vector<std::string> command) {
    const Path log = folder_->path() / "log";
    daemons_.push_back(Unwrap(Process::Start({.command = std::move(command),
                                              .stdout_path = log,
                                              .stderr_path = log})));
  }

  // Returns what `env` prints with these arguments.
  std::string Run(std::vector<std::string> command) {
    const Path output = folder_->path() / "output";
    unlink(output.c_str());
    command.insert(command.begin(), "/usr/bin/env");
    EXPECT_TRUE(
        Unwrap(Process::Start({.command = command, .stdout_path = output}))
            ->Wait()
            .ok())
        << command.back();
    return std::string(absl::StripAsciiWhitespace(Unwrap(ReadFile(output))));
  }

  const std::unique_ptr<TemporaryFolder> folder_ =
      Unwrap(TemporaryFolder::Create());
  Path slurm_;
  std::string why_unavailable_;
  std::vector<std::unique_ptr<Process>> daemons_;
};

}  // namespace traind

#endif  // SERVER_LAUNCH_SLURM_TEST_CLUSTER_H_
