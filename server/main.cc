// traind: the coordinator.

#include <CLI/CLI.hpp>
#include <csignal>
#include <iostream>
#include <optional>
#include <string>

#include "absl/strings/ascii.h"
#include "common/command_line.h"
#include "common/endpoint.h"
#include "common/folders.h"
#include "common/hardware.h"
#include "server/launch/local_launcher.h"
#include "server/rpc/rpc_server.h"

namespace traind {
namespace {

struct Flags {
  RpcServer::Options rpc;
  std::string state_dir;
  std::vector<std::string> data_roots;
  std::optional<int> slots;
  std::string upload_quota = "200GiB";
  bool is_private = false;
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

absl::StatusOr<Path> Locate(const std::string& path) {
  return ResolvePath(std::filesystem::absolute(path));
}

absl::StatusOr<StateFolder> StateFolderOf(const Flags& flags) {
  StateFolder state{.restricted = !flags.is_private};
  ASSIGN_OR_RETURN(state.root, Locate(flags.state_dir));
  for (const std::string& root : flags.data_roots) {
    ASSIGN_OR_RETURN(state.data_roots.emplace_back(), Locate(root));
  }
  if (!flags.rpc.tls_key.empty()) {
    ASSIGN_OR_RETURN(state.tls_key, Locate(flags.rpc.tls_key));
  }
  return state;
}

// Returns at the first SIGINT or SIGTERM, which the process must have blocked.
absl::Status ServeUntilSignal(const Endpoint& endpoint,
                              const StateFolder& state, int slots,
                              const sigset_t& signals) {
  RETURN_IF_ERROR(WriteEndpoint(state.client_file(), endpoint));
  std::cerr << "Listening on " << endpoint.address << " with " << slots
            << " slots. Clients use --config " << state.client_file().string()
            << "\n";
  int signal;
  sigwait(&signals, &signal);
  std::cerr << "Stopping once the running jobs have saved. A second signal "
               "leaves their ranks to finish alone.\n";
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  return absl::OkStatus();
}

absl::Status Serve(const Flags& flags) {
  // Before any thread starts, so that only sigwait takes these.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGINT);
  sigaddset(&stop_signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);

  const std::optional<int64_t> quota = ParseBytes(flags.upload_quota);
  if (!quota) return BadSpec("--upload-quota: expected a size such as 200GiB");
  ASSIGN_OR_RETURN(const StateFolder state, StateFolderOf(flags));
  RETURN_IF_ERROR(MakeFolders(state.root));
  ASSIGN_OR_RETURN(const File lock, File::Lock(state.lock(), /*wait=*/false));
  // Its presence means that the coordinator is ready.
  RemoveAll(state.client_file());
  RemoveAll(state.scratch());
  RETURN_IF_ERROR(MakeOneFolder(state.scratch()));

  ASSIGN_OR_RETURN(const std::string token, LoadToken(state.token()));
  ASSIGN_OR_RETURN(const auto store, JobStore::Open(state.store()));
  ASSIGN_OR_RETURN(const auto users, Users::Open(state.store(), token));
  Uploads uploads(state, *quota);
  ASSIGN_OR_RETURN(const Path worker, SiblingBinary("traind-worker"));
  LocalLauncher launcher(worker, /*ranks_survive=*/!flags.is_private);
  Machine machine{.gpus = CountGpus(), .cores = CountCores()};
  machine.slots =
      flags.slots.value_or(machine.gpus > 0 ? machine.gpus : machine.cores);
  Scheduler scheduler({.machine = machine, .state = state}, *store, launcher);
  RETURN_IF_ERROR(scheduler.Recover());
  ASSIGN_OR_RETURN(
      const auto server,
      RpcServer::Start(flags.rpc, {state, *store, *users, uploads, scheduler}));

  scheduler.Start(server->for_ranks());
  Endpoint endpoint = server->for_clients();
  endpoint.token = token;
  absl::Status status =
      ServeUntilSignal(endpoint, state, machine.slots, stop_signals);
  scheduler.Stop();
  return status;
}

}  // namespace
}  // namespace traind

int main(int argc, char** argv) {
  CLI::App app("The coordinator: stores jobs and launches their ranks.");
  traind::Flags flags;
  app.add_option("--listen", flags.rpc.listen,
                 "HOST:PORT; 0 picks a port, the last one if it is free")
      ->capture_default_str();
  app.add_option("--state-dir", flags.state_dir,
                 "Holds the jobs, the uploads and the admin's token")
      ->required();
  app.add_option(
         "--slots", flags.slots,
         "Ranks that may run at once; default: the GPUs, else the cores")
      ->check(CLI::Range(1, 4096));
  CLI::Option* roots =
      app.add_option(
             "--data-root", flags.data_roots,
             "A folder in which jobs may read and write; may be repeated")
          ->check(CLI::ExistingDirectory);
  app.add_option("--upload-quota", flags.upload_quota, "For each user")
      ->capture_default_str();
  CLI::Option* certificate = app.add_option("--tls-cert", flags.rpc.tls_cert,
                                            "A PEM certificate chain");
  certificate->needs(
      app.add_option("--tls-key", flags.rpc.tls_key, "Its PEM key")
          ->needs(certificate));
  app.add_option("--tls-ca", flags.rpc.tls_ca,
                 "Its authority, unless it signed itself")
      ->needs(certificate);
  app.add_option("--advertise", flags.rpc.advertise,
                 "The host that client.yaml names");
  app.add_flag("--allow-insecure", flags.rpc.allow_insecure,
               "Listen beyond loopback without TLS")
      ->excludes(certificate);
  app.add_flag("--private", flags.is_private,
               "For one user's command: jobs may use any path, and their ranks "
               "die with the coordinator")
      ->excludes(roots);
  if (const auto code = traind::ParseCommandLine(app, argc, argv)) return *code;
  return traind::ReportAndExitCode(traind::Serve(flags));
}
