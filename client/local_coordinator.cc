#include "client/local_coordinator.h"

#include <csignal>
#include <iostream>
#include <system_error>

#include "absl/strings/str_split.h"
#include "absl/time/clock.h"

namespace traind {
namespace {

// The caller may be holding such signals back.
bool IsInterrupted() {
  sigset_t pending;
  sigpending(&pending);
  return sigismember(&pending, SIGINT) == 1 ||
         sigismember(&pending, SIGTERM) == 1;
}

// Prints the log's whole lines about MLflow that lie beyond `shown` bytes.
void ShowMlflowLines(const Path& log, size_t& shown) {
  const std::string text = ReadFile(log).value_or("");
  const size_t end = text.rfind('\n') + 1;
  if (end <= shown) return;
  for (const std::string_view line : absl::StrSplit(
           std::string_view(text).substr(shown, end - shown), '\n')) {
    if (line.starts_with("MLflow")) std::cerr << line << "\n";
  }
  shown = end;
}

}  // namespace

absl::StatusOr<std::unique_ptr<LocalCoordinator>> LocalCoordinator::Start(
    const Path& binary, const Path& state_dir, std::vector<std::string> flags) {
  flags.insert(flags.begin(), {binary, "--state-dir", state_dir});
  RETURN_IF_ERROR(MakeFolders(state_dir));
  const Path log = state_dir / "traind.log";
  const Path client_file = state_dir / "client.yaml";
  std::error_code ignored;
  std::filesystem::remove(client_file, ignored);
  const size_t earlier_bytes = ReadFile(log).value_or("").size();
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
  coordinator->log_ = log;
  coordinator->shown_bytes_ = earlier_bytes;
  return coordinator;
}

LocalCoordinator::~LocalCoordinator() {
  process_->Signal(SIGTERM);
  while (!process_->HasExited()) {
    absl::SleepFor(absl::Milliseconds(5));
    ShowMlflowLines(log_, shown_bytes_);
    // A second signal ends the coordinator at once.
    if (IsInterrupted()) process_->Signal(SIGTERM);
  }
  ShowMlflowLines(log_, shown_bytes_);
}

}  // namespace traind
