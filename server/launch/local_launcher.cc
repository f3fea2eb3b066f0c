#include "server/launch/local_launcher.h"

#include <csignal>
#include <thread>

namespace traind {
namespace {

class LocalGang : public Gang {
 public:
  LocalGang(std::vector<std::unique_ptr<Process>> processes,
            const std::function<void(int, ExitStatus)>& on_exit)
      : processes_(std::move(processes)) {
    for (int rank = 0; rank < std::ssize(processes_); ++rank) {
      waiters_.emplace_back(
          [this, rank, on_exit] { on_exit(rank, processes_[rank]->Wait()); });
    }
  }
  ~LocalGang() override { Signal(SIGKILL); }

  int Pid(int rank) const override { return processes_[rank]->pid(); }
  void Terminate() override { Signal(SIGTERM); }
  void Kill() override { Signal(SIGKILL); }

 private:
  void Signal(int signal) {
    for (const auto& process : processes_) process->Signal(signal);
  }

  std::vector<std::unique_ptr<Process>> processes_;
  std::vector<std::jthread> waiters_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Gang>> LocalLauncher::Launch(
    GangRequest request) {
  std::vector<std::unique_ptr<Process>> processes;
  for (const Path& log : request.logs) {
    const Process::Options options{
        .command = {worker_, "rank", "--coordinator",
                    request.coordinator.address, "--rank",
                    absl::StrCat(processes.size())},
        .environment = {{kRankTokenVariable, request.coordinator.token}},
        .stdout_path = log,
        .stderr_path = log,
        .own_process_group = true};
    ASSIGN_OR_RETURN(processes.emplace_back(), Process::Start(options));
  }
  return std::make_unique<LocalGang>(std::move(processes), request.on_exit);
}

}  // namespace traind
