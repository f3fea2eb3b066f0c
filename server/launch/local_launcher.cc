#include "server/launch/local_launcher.h"

#include <csignal>
#include <cstdlib>
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "common/job/output_folder.h"
#include "common/system/hardware.h"
#include "common/system/memory_kills.h"

namespace traind {
namespace {

// PID/START/BOOT, which no later process with that pid will share. Empty if the
// process has exited.
std::string IdentityOf(pid_t pid) {
  const std::string stat =
      ReadFile(absl::StrCat("/proc/", pid, "/stat")).value_or("");
  // From the third on, as the second is a name that may hold anything.
  const std::vector<std::string> fields =
      absl::StrSplit(stat.substr(stat.rfind(')') + 1), ' ', absl::SkipEmpty());
  constexpr int kState = 0, kThreads = 17, kStartTime = 19;
  if (fields.size() <= kStartTime ||
      (fields[kState] == "Z" && fields[kThreads] == "1"))
    return "";
  const std::string boot =
      ReadFile("/proc/sys/kernel/random/boot_id").value_or("");
  return absl::StrCat(pid, "/", fields[kStartTime], "/",
                      absl::StripAsciiWhitespace(boot));
}

class SignalledGang : public Gang {
 public:
  bool RanOutOfMemory(int rank) override {
    const std::optional<ExitStatus> exit = Exit(rank);
    return exit &&
           (exit->signal == SIGKILL || exit->code == kUnknownExit.code) &&
           memory_kills_.HappenedLately();
  }
  News Observe() override {
    memory_kills_.Watch(absl::Now());
    return {};
  }
  void Terminate() override { Signal(SIGTERM); }
  void Kill() override { Signal(SIGKILL); }

 private:
  virtual void Signal(int signal) = 0;

  MemoryKills memory_kills_{absl::Now()};
};

class ChildGang : public SignalledGang {
 public:
  explicit ChildGang(std::vector<std::unique_ptr<Process>> processes)
      : processes_(std::move(processes)) {}

  std::string Name() const override {
    return absl::StrJoin(processes_, " ",
                         [](std::string* name, const auto& process) {
                           *name += IdentityOf(process->pid());
                         });
  }
  int Pid(int rank) const override { return processes_[rank]->pid(); }
  std::optional<ExitStatus> Exit(int rank) override {
    if (!processes_[rank]->HasExited()) return std::nullopt;
    return processes_[rank]->Wait();
  }

 private:
  void Signal(int signal) override {
    for (const auto& process : processes_) process->Signal(signal);
  }

  std::vector<std::unique_ptr<Process>> processes_;
};

class AdoptedGang : public SignalledGang {
 public:
  explicit AdoptedGang(const std::string& name)
      : identities_(absl::StrSplit(name, ' ')) {}

  std::string Name() const override { return absl::StrJoin(identities_, " "); }
  int Pid(int rank) const override {
    return std::strtol(identities_[rank].c_str(), nullptr, 10);
  }
  std::optional<ExitStatus> Exit(int rank) override {
    const bool runs = rank < std::ssize(identities_) && Pid(rank) > 0 &&
                      IdentityOf(Pid(rank)) == identities_[rank];
    return runs ? std::nullopt : std::optional(kUnknownExit);
  }

 private:
  void Signal(int signal) override {
    for (int rank = 0; rank < std::ssize(identities_); ++rank) {
      if (!Exit(rank)) kill(Pid(rank), signal);
    }
  }

  std::vector<std::string> identities_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Gang>> LocalLauncher::Launch(
    const GangRequest& request) {
  const Endpoint& coordinator = request.coordinator;
  std::vector<std::unique_ptr<Process>> processes;
  for (int rank = 0; rank < request.ranks; ++rank) {
    const Path log =
        OutputFolder(request.output_dir).RankLog(request.attempt, rank);
    const Process::Options options{
        .command = {worker_, "rank", "--coordinator", coordinator.address,
                    "--server-name", coordinator.server_name, "--slots",
                    absl::StrCat(machine_.slots), "--rank", absl::StrCat(rank)},
        .environment = {{kRankTokenVariable, coordinator.token},
                        {kRankCertificateVariable, coordinator.ca_certificate}},
        .stdout_path = log,
        .stderr_path = log,
        .own_process_group = true,
        .orphan_signal = ranks_survive_ ? 0 : SIGKILL};
    ASSIGN_OR_RETURN(processes.emplace_back(), Process::Start(options));
  }
  return std::make_unique<ChildGang>(std::move(processes));
}

std::unique_ptr<Gang> LocalLauncher::Adopt(const std::string& name) {
  return std::make_unique<AdoptedGang>(name);
}

absl::StatusOr<std::unique_ptr<Launcher>> MakeLocalLauncher(
    const LauncherOptions& options) {
  ASSIGN_OR_RETURN(const Path worker, SiblingBinary("traind-worker"));
  Machine machine{.gpus = CountGpus(), .cores = CountCores()};
  machine.slots =
      options.slots.value_or(machine.gpus > 0 ? machine.gpus : machine.cores);
  return std::make_unique<LocalLauncher>(worker, machine,
                                         /*ranks_survive=*/!options.is_private);
}

}  // namespace traind
