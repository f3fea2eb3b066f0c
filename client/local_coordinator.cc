#include "client/local_coordinator.h"

#include <csignal>
#include <system_error>

#include "absl/time/clock.h"

namespace traind {

absl::StatusOr<std::unique_ptr<LocalCoordinator>> LocalCoordinator::Start(
    const Path& binary, const Path& state_dir, std::vector<std::string> flags) {
  flags.insert(flags.begin(), {binary, "--state-dir", state_dir});
  RETURN_IF_ERROR(MakeFolders(state_dir));
  const Path log = state_dir / "traind.log";
  const Path client_file = state_dir / "client.yaml";
  std::error_code ignored;
  std::filesystem::remove(client_file, ignored);
  ASSIGN_OR_RETURN(std::unique_ptr<Process> process,
                   Process::Start({.command = std::move(flags),
                                   .stdout_path = log,
                                   .stderr_path = log,
                                   .own_process_group = true}));
  while (!Exists(client_file)) {
    if (process->HasExited()) {
      return Failure("the coordinator ", process->Wait().Describe(), ": ",
                     ReadFile(log).value_or(""));
    }
    absl::SleepFor(absl::Milliseconds(5));
  }
  ASSIGN_OR_RETURN(Endpoint endpoint, ReadEndpoint(client_file));
  std::unique_ptr<LocalCoordinator> coordinator(new LocalCoordinator);
  coordinator->process_ = std::move(process);
  coordinator->endpoint_ = std::move(endpoint);
  return coordinator;
}

LocalCoordinator::~LocalCoordinator() {
  process_->Signal(SIGTERM);
  process_->Wait();
}

}  // namespace traind
