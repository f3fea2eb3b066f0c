#include "worker/node.h"

#include <unistd.h>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <iostream>
#include <map>
#include <optional>

#include "common/job/output_folder.h"
#include "common/system/process.h"

namespace traind {
namespace {

using Clock = std::chrono::steady_clock;

// For the other ranks to tell the coordinator what they saw.
constexpr std::chrono::seconds kGrace(10);

// The coordinator removes the folder when it gives the attempt up. A kubelet
// would let ranks that hang keep their GPUs for the whole grace period.
bool AttemptIsOver(const Node& node) {
  const Path staging = OutputFolder(node.output_dir).Staging(node.attempt);
  return access(staging.c_str(), F_OK) != 0 && errno == ENOENT;
}

}  // namespace

absl::StatusOr<int> RunNode(const Node& node) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGTERM, SIGINT, SIGCHLD})
    sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);

  ASSIGN_OR_RETURN(const Path worker, SiblingBinary("traind-worker"));
  std::map<int, std::unique_ptr<Process>> ranks;
  for (int local = 0; local < node.ranks; ++local) {
    const int rank = node.index * node.ranks + local;
    const Path log = OutputFolder(node.output_dir).RankLog(node.attempt, rank);
    Process::Options options{
        .command = {worker, "rank", "--rank", absl::StrCat(rank)},
        .stdout_path = log,
        .stderr_path = log};
    options.command.insert(options.command.end(), node.rank_arguments.begin(),
                           node.rank_arguments.end());
    ASSIGN_OR_RETURN(ranks[rank], Process::Start(options));
  }

  int code = 0;
  std::optional<Clock::time_point> deadline;
  while (!ranks.empty() && !(deadline && Clock::now() > *deadline)) {
    const timespec tick{.tv_sec = 1};
    const int signal = sigtimedwait(&signals, nullptr, &tick);
    std::erase_if(ranks, [&](const auto& entry) {
      const auto& [rank, process] = entry;
      if (signal == SIGTERM || signal == SIGINT) process->Signal(SIGTERM);
      if (!process->HasExited()) return false;
      const ExitStatus exit = process->Wait();
      if (!exit.ok() && !deadline) {
        std::cerr << "rank " << rank << " " << exit.Describe() << "\n";
        code = exit.signal > 0 ? 128 + exit.signal : exit.code;
        deadline = Clock::now() + kGrace;
      }
      return true;
    });
    if (!ranks.empty() && AttemptIsOver(node))
      return Failure("the coordinator has ended this attempt");
  }
  return code;
}

}  // namespace traind
