#include "worker/node.h"

#include <unistd.h>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <iostream>
#include <map>
#include <optional>

#include "absl/time/clock.h"
#include "common/job/output_folder.h"
#include "common/system/memory_kills.h"
#include "common/system/process.h"

namespace traind {
namespace {

using Clock = std::chrono::steady_clock;
using Ranks = std::map<int, std::unique_ptr<Process>>;

// For the other ranks to tell the coordinator what they saw.
constexpr std::chrono::seconds kGrace(10);
// The coordinator waits only so long for the cause of a lost peer.
constexpr std::chrono::seconds kGraceAfterMemoryKill(2);

// The coordinator removes the folder when it gives the attempt up. A kubelet
// would let ranks that hang keep their GPUs for the whole grace period.
bool AttemptIsOver(const Node& node) {
  const Path staging = OutputFolder(node.output_dir).Staging(node.attempt);
  return access(staging.c_str(), F_OK) != 0 && errno == ENOENT;
}

absl::Status StartRanks(const Node& node, Ranks& ranks) {
  ASSIGN_OR_RETURN(const Path worker, SiblingBinary("traind-worker"));
  for (int local = 0; local < node.ranks; ++local) {
    const int rank = node.index * node.ranks + local;
    const Path log = OutputFolder(node.output_dir).RankLog(node.attempt, rank);
    Process::Options options{
        .command = {worker, "rank", "--rank", absl::StrCat(rank)},
        .environment = node.environment,
        .stdout_path = log,
        .stderr_path = log};
    options.command.insert(options.command.end(), node.rank_arguments.begin(),
                           node.rank_arguments.end());
    ASSIGN_OR_RETURN(ranks[rank], Process::Start(options));
  }
  return absl::OkStatus();
}

// Removes each rank from `ranks` as it ends.
absl::StatusOr<int> AwaitRanks(const Node& node, const sigset_t& signals,
                               NodeObserver& observer, Ranks& ranks) {
  int code = 0;
  std::optional<Clock::time_point> deadline;
  MemoryKills memory_kills(absl::Now());
  while (!ranks.empty() && !(deadline && Clock::now() > *deadline)) {
    memory_kills.Watch(absl::Now());
    const timespec tick{.tv_sec = 1};
    const int signal = sigtimedwait(&signals, nullptr, &tick);
    const bool stops = signal > 0 && signal != SIGCHLD;
    if (stops) observer.OnSignal(signal);
    std::erase_if(ranks, [&](const auto& entry) {
      const auto& [rank, process] = entry;
      if (stops) process->Signal(SIGTERM);
      if (!process->HasExited()) return false;
      const ExitStatus exit = process->Wait();
      const bool out_of_memory =
          exit.signal == SIGKILL && memory_kills.HappenedLately();
      observer.OnExit(rank, exit, out_of_memory);
      if (!exit.ok() && !deadline) {
        std::cerr << "rank " << rank << " " << exit.Describe() << "\n";
        code = exit.signal > 0 ? 128 + exit.signal : exit.code;
        deadline = Clock::now() + kGrace;
      }
      if (out_of_memory) {
        std::cerr << "rank " << rank << kKilledForMemory << "\n";
        code = 128 + SIGKILL;
        deadline = Clock::now() + kGraceAfterMemoryKill;
      }
      return true;
    });
    if (!ranks.empty() && (observer.IsOver() || AttemptIsOver(node)))
      return Failure("the coordinator has ended this attempt");
  }
  return code;
}

}  // namespace

absl::StatusOr<int> RunNode(const Node& node, NodeObserver& observer) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGTERM, SIGINT, SIGUSR1, SIGCHLD})
    sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  // Slurm may send it to the ranks too, which inherit this. A blocked signal
  // still reaches sigtimedwait.
  std::signal(SIGUSR1, SIG_IGN);
  RETURN_IF_ERROR(observer.OnStart());

  Ranks ranks;
  RETURN_IF_ERROR(StartRanks(node, ranks));
  absl::StatusOr<int> code = AwaitRanks(node, signals, observer, ranks);
  for (const auto& [rank, process] : ranks) process->Signal(SIGKILL);
  for (const auto& [rank, process] : ranks)
    observer.OnExit(rank, process->Wait(), /*out_of_memory=*/false);
  return code;
}

absl::StatusOr<int> RunNode(const Node& node) {
  NodeObserver nobody;
  return RunNode(node, nobody);
}

}  // namespace traind
