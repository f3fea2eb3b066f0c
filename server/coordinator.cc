#include "server/coordinator.h"

#include <csignal>
#include <cstdlib>
#include <iostream>

#include "common/base/text.h"
#include "common/fs/folders.h"
#include "common/system/hardware.h"
#include "server/http/routes.h"
#include "server/launch/kubernetes/launcher.h"
#include "server/launch/kubernetes/settings.h"
#include "server/launch/local_launcher.h"

namespace traind {
namespace {

using Flags = CoordinatorFlags;

// Made once, and kept from one start to the next.
absl::StatusOr<std::string> RandomWordIn(const Path& path, int bytes) {
  if (!Exists(path))
    RETURN_IF_ERROR(WriteFileAtomically(path, RandomHex(bytes), 0600));
  return ReadWord(path);
}

absl::StatusOr<Path> Locate(const std::string& path) {
  return ResolvePath(std::filesystem::absolute(path));
}

absl::StatusOr<Path> OpenDataRoot(const Path& shared,
                                  const std::string& named) {
  ASSIGN_OR_RETURN(Path root, Locate(named));
  const bool is_shared = !shared.empty() && IsUnder(root, shared);
  if (root == shared)
    return BadSpec(
        "--data-root: must lie below --shared-dir, which has all users' "
        "results");
  // The volume starts out empty.
  if (is_shared) RETURN_IF_ERROR(MakeFolders(root));
  if (!IsFolder(root)) return BadSpec("--data-root: ", named, " is no folder");
  return root;
}

absl::StatusOr<StateFolder> StateFolderOf(const Flags& flags) {
  StateFolder state{.restricted = !flags.is_private};
  ASSIGN_OR_RETURN(state.root, Locate(flags.state_dir));
  if (!flags.shared_dir.empty()) {
    ASSIGN_OR_RETURN(state.shared_root, Locate(flags.shared_dir));
  }
  for (const std::string& root : flags.data_roots) {
    ASSIGN_OR_RETURN(state.data_roots.emplace_back(),
                     OpenDataRoot(state.shared_root, root));
  }
  for (const std::string& secret : {flags.rpc.tls_key, flags.token_file}) {
    if (secret.empty()) continue;
    ASSIGN_OR_RETURN(state.secrets.emplace_back(), Locate(secret));
  }
  return state;
}

// Where the ranks run.
struct Placement {
  Launcher& launcher() const {
    return cluster != nullptr ? static_cast<Launcher&>(*cluster) : *local;
  }

  Endpoint ForRanks(const RpcServer& server) const {
    Endpoint endpoint = server.for_ranks();
    if (cluster != nullptr)
      endpoint.address =
          address.empty() ? server.for_clients().address : address;
    return endpoint;
  }

  Machine machine;
  std::unique_ptr<LocalLauncher> local;
  std::unique_ptr<KubernetesLauncher> cluster;
  // The coordinator's, as pods know it.
  std::string address;
};

absl::StatusOr<Placement> OnThisMachine(const Flags& flags) {
  ASSIGN_OR_RETURN(const Path worker, SiblingBinary("traind-worker"));
  Machine machine{.gpus = CountGpus(), .cores = CountCores()};
  machine.slots =
      flags.slots.value_or(machine.gpus > 0 ? machine.gpus : machine.cores);
  return Placement{
      .machine = machine,
      .local = std::make_unique<LocalLauncher>(
          worker, machine.slots, /*ranks_survive=*/!flags.is_private)};
}

absl::StatusOr<Placement> OnKubernetes(const Flags& flags,
                                       const StateFolder& state) {
  Site site{.shared_dir = state.shared()};
  ASSIGN_OR_RETURN(site.settings, LoadKubernetesSettings(flags.kubernetes));
  ASSIGN_OR_RETURN(site.identity, RandomWordIn(state.identity(), 8));
  if (const char* token = std::getenv("HF_TOKEN")) site.hub_token = token;
  ASSIGN_OR_RETURN(KubernetesApi api,
                   KubernetesApi::Open(flags.kubernetes_credentials));
  const v1::KubernetesSettings& settings = site.settings;
  const int slots = flags.slots.value();
  return Placement{
      .machine = {.slots = slots,
                  .gpus = settings.gpus_per_node(),
                  .cores = slots * settings.cpus_per_rank(),
                  .max_ranks_per_node = settings.max_ranks_per_node()},
      .cluster = std::make_unique<KubernetesLauncher>(site, std::move(api)),
      .address = settings.coordinator()};
}

std::string HostOf(const std::string& address) {
  return address.substr(0, address.rfind(':'));
}

// On the host of the gRPC server, which has checked that that is safe.
absl::StatusOr<std::unique_ptr<HttpServer>> ServePage(const Flags& flags,
                                                      const Backend& backend,
                                                      Endpoint& endpoint) {
  if (!flags.http_port) return nullptr;
  const RpcServer::Options& rpc = flags.rpc;
  ASSIGN_OR_RETURN(auto server,
                   HttpServer::Start({HostOf(rpc.listen), *flags.http_port,
                                      rpc.tls_cert, rpc.tls_key},
                                     [backend](const HttpRequest& request) {
                                       return Route(backend, request);
                                     }));
  endpoint.page =
      absl::StrCat(rpc.tls_cert.empty() ? "http://" : "https://",
                   HostOf(endpoint.address), ":", server->port(), "/");
  return server;
}

// Returns at the first of `signals`, which the process must have blocked.
absl::Status ServeUntilSignal(const Endpoint& endpoint,
                              const StateFolder& state,
                              const Placement& placement,
                              const sigset_t& signals) {
  RETURN_IF_ERROR(WriteEndpoint(state.client_file(), endpoint));
  std::cerr << "Listening on " << endpoint.address << " with "
            << placement.machine.slots << " slots. Clients use --config "
            << state.client_file().string() << "\n";
  if (!endpoint.page.empty())
    std::cerr << "The page is at " << endpoint.page << "\n";
  int signal;
  sigwait(&signals, &signal);
  std::cerr << (placement.cluster != nullptr
                    ? "Stopping. The pods train on, for the next coordinator "
                      "to adopt.\n"
                    : "Stopping once the running jobs have saved. A second "
                      "signal leaves their ranks to finish alone.\n");
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  return absl::OkStatus();
}

}  // namespace

absl::Status RunCoordinator(const Flags& flags) {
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
  RETURN_IF_ERROR(MakeFolders(state.scratch()));

  ASSIGN_OR_RETURN(const std::string token,
                   flags.token_file.empty() ? RandomWordIn(state.token(), 32)
                                            : ReadWord(flags.token_file));
  ASSIGN_OR_RETURN(const auto store, JobStore::Open(state.store()));
  ASSIGN_OR_RETURN(const auto users, Users::Open(state.store(), token));
  Uploads uploads(state, *quota);
  ASSIGN_OR_RETURN(const Placement placement, flags.kubernetes.empty()
                                                  ? OnThisMachine(flags)
                                                  : OnKubernetes(flags, state));
  KubernetesLauncher* cluster = placement.cluster.get();
  Scheduler scheduler({.machine = placement.machine,
                       .state = state,
                       .leave_ranks = cluster != nullptr},
                      *store, placement.launcher());
  RETURN_IF_ERROR(scheduler.Recover());
  const Backend backend{state, *store, *users, uploads, scheduler};
  ASSIGN_OR_RETURN(const auto server, RpcServer::Start(flags.rpc, backend));
  Endpoint endpoint = server->for_clients();
  endpoint.token = token;
  ASSIGN_OR_RETURN(const auto page, ServePage(flags, backend, endpoint));

  scheduler.Start(placement.ForRanks(*server));
  if (cluster != nullptr) cluster->Start();
  absl::Status status =
      ServeUntilSignal(endpoint, state, placement, stop_signals);
  scheduler.Stop();
  if (cluster != nullptr) cluster->Stop();
  return status;
}

}  // namespace traind
