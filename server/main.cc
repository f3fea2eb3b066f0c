// traind: the coordinator.

#include <CLI/CLI.hpp>
#include <csignal>
#include <iostream>
#include <optional>
#include <string>

#include "absl/strings/ascii.h"
#include "common/command_line.h"
#include "common/endpoint.h"
#include "common/hardware.h"
#include "server/launch/local_launcher.h"
#include "server/rpc/rpc_server.h"

namespace traind {
namespace {

struct Flags {
  std::string listen = "127.0.0.1:0";
  std::string state_dir;
  std::optional<int> slots;
};

// Kept from one start to the next, so that copies of client.yaml stay valid.
absl::StatusOr<std::string> LoadToken(const Path& path) {
  if (!Exists(path)) {
    RETURN_IF_ERROR(WriteFileAtomically(path, RandomHex(32), 0600));
  }
  ASSIGN_OR_RETURN(std::string token, ReadFile(path));
  absl::StripAsciiWhitespace(&token);
  if (token.empty()) return Failure(path.string(), " is empty");
  return token;
}

absl::Status Serve(const Flags& flags) {
  // Before any thread starts, so that only sigwait takes these.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGINT);
  sigaddset(&stop_signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);

  const Path state =
      std::filesystem::absolute(flags.state_dir).lexically_normal();
  RETURN_IF_ERROR(MakeFolders(state));
  ASSIGN_OR_RETURN(const File lock, File::Lock(state / "lock", /*wait=*/false));
  // Its presence means that the coordinator is ready.
  const Path client_file = state / "client.yaml";
  std::error_code ignored;
  std::filesystem::remove(client_file, ignored);

  ASSIGN_OR_RETURN(const std::string token, LoadToken(state / "token"));
  ASSIGN_OR_RETURN(const auto store, JobStore::Open(state / "jobs.sqlite"));
  ASSIGN_OR_RETURN(const Path worker, SiblingBinary("traind-worker"));
  LocalLauncher launcher(worker);
  Scheduler::Options options{.gpus = CountGpus(),
                             .cores = CountCores(),
                             .jobs_folder = state / "jobs"};
  options.slots =
      flags.slots.value_or(options.gpus > 0 ? options.gpus : options.cores);
  Scheduler scheduler(options, *store, launcher);
  ASSIGN_OR_RETURN(const auto server,
                   RpcServer::Start(flags.listen, token, scheduler, *store));

  absl::Status status = scheduler.Start(server->address());
  if (status.ok())
    status = WriteEndpoint(client_file, {server->address(), token});
  if (status.ok()) {
    std::cerr << "Listening on " << server->address() << " with "
              << options.slots << " slots. Clients use --config "
              << client_file.string() << "\n";
    int signal;
    sigwait(&stop_signals, &signal);
  }
  scheduler.Stop();
  return status;
}

}  // namespace
}  // namespace traind

int main(int argc, char** argv) {
  CLI::App app("The coordinator: stores jobs and launches their ranks.");
  traind::Flags flags;
  app.add_option("--listen", flags.listen,
                 "HOST:PORT on loopback; 0 picks a port")
      ->capture_default_str();
  app.add_option("--state-dir", flags.state_dir, "Holds the jobs and the token")
      ->required();
  app.add_option(
         "--slots", flags.slots,
         "Ranks that may run at once; default: the GPUs, else the cores")
      ->check(CLI::Range(1, 4096));
  if (const auto code = traind::ParseCommandLine(app, argc, argv)) return *code;
  return traind::ReportAndExitCode(traind::Serve(flags));
}
