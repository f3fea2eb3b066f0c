#include "server/coordinator.h"

#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <iostream>

#include "common/base/text.h"
#include "common/fs/folders.h"
#include "common/spec/urls.h"
#include "server/http/routes.h"
#include "server/launcher_factory.h"
#include "server/mlflow/reporter.h"
#include "server/upkeep/housekeeper.h"
#include "server/upkeep/relocation.h"

namespace traind {
namespace {

using Flags = CoordinatorFlags;

absl::StatusOr<Path> Locate(const std::string& path) {
  return ResolvePath(std::filesystem::absolute(path));
}

// A new volume often belongs to root.
absl::Status MakeOwnFolder(const Path& path) {
  absl::Status made = MakeFolders(path);
  Path above = path;
  while (!made.ok() && above.has_relative_path() && !Exists(above))
    above = above.parent_path();
  if (made.ok() || access(above.c_str(), W_OK) == 0 || errno != EACCES)
    return made;
  return Failure(
      made.message(), "; user ", getuid(), " must own ", above.string(),
      " (on Kubernetes, fsGroup often does not apply to a shared volume)");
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
  if (is_shared) RETURN_IF_ERROR(MakeOwnFolder(root));
  if (!IsFolder(root)) return BadSpec("--data-root: ", named, " is no folder");
  return root;
}

absl::StatusOr<StateFolder> StateFolderOf(const Flags& flags) {
  StateFolder state{.restricted = !flags.launcher.is_private};
  ASSIGN_OR_RETURN(state.root, Locate(flags.state_dir));
  if (!flags.shared_dir.empty()) {
    ASSIGN_OR_RETURN(state.shared_root, Locate(flags.shared_dir));
  }
  for (const std::string& root : flags.data_roots) {
    if (Location::Parse(root).kind() == Location::Kind::kUrl) {
      ASSIGN_OR_RETURN(state.url_roots.emplace_back(),
                       Annotate(ParseUrlRoot(root), "--data-root"));
      continue;
    }
    ASSIGN_OR_RETURN(state.data_roots.emplace_back(),
                     OpenDataRoot(state.shared_root, root));
  }
  for (const std::string& secret : {flags.rpc.tls_key, flags.token_file}) {
    if (secret.empty()) continue;
    ASSIGN_OR_RETURN(state.secrets.emplace_back(), Locate(secret));
  }
  return state;
}

absl::StatusOr<Policy> PolicyOf(const Flags& flags) {
  Policy policy;
  for (const std::string& value : flags.user_slots)
    RETURN_IF_ERROR(policy.AddUserSlots(value));
  policy.max_priority = flags.max_priority.value_or(policy.max_priority);
  policy.max_evictions = flags.max_evictions.value_or(policy.max_evictions);
  return policy;
}

// A cluster's ranks have their cache in the shared folder.
std::vector<Path> CacheHomesOf(const StateFolder& state) {
  std::vector<Path> homes = {
      Locate(UserCacheFolder()).value_or(UserCacheFolder())};
  if (const Path shared = state.shared_root / "cache";
      !state.shared_root.empty() && shared != homes[0])
    homes.push_back(shared);
  return homes;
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

std::unique_ptr<MlflowReporter> ReportToMlflow(const Flags& flags,
                                               MlflowSettings settings,
                                               const Backend& backend) {
  const bool is_private = flags.launcher.is_private;
  // A private coordinator knows its one user only as the admin.
  if (const char* user = std::getenv("USER"); is_private && user != nullptr)
    settings.shown_owner = user;
  return MlflowReporter::Start(
      {.settings = std::move(settings),
       .folder = backend.state.mlflow(),
       .is_last_chance = is_private,
       .tell = std::bind_front(&Scheduler::AddLogLine, &backend.scheduler)},
      backend.store);
}

// Returns at the first of `signals`, which the process must have blocked.
absl::Status ServeUntilSignal(const Endpoint& endpoint,
                              const StateFolder& state,
                              const Launcher& launcher,
                              const sigset_t& signals) {
  RETURN_IF_ERROR(WriteEndpoint(state.client_file(), endpoint));
  std::cerr << "Listening on " << endpoint.address << " with "
            << launcher.machine().slots << " slots. Clients use --config "
            << state.client_file().string() << "\n";
  if (!endpoint.page.empty())
    std::cerr << "The page is at " << endpoint.page << "\n";
  int signal;
  sigwait(&signals, &signal);
  std::cerr << launcher.stop_notice() << "\n";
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
  const absl::StatusOr<MlflowSettings> mlflow =
      MlflowSettings::TakeFromEnvironment();

  const std::optional<int64_t> quota = ParseBytes(flags.upload_quota);
  if (!quota) return BadSpec("--upload-quota: expected a size such as 200GiB");
  ASSIGN_OR_RETURN(const Policy policy, PolicyOf(flags));
  ASSIGN_OR_RETURN(const Retention retention,
                   Retention::Parse(flags.retention_age, flags.retention_size));
  ASSIGN_OR_RETURN(const StateFolder state, StateFolderOf(flags));
  RETURN_IF_ERROR(MakeOwnFolder(state.root));
  ASSIGN_OR_RETURN(const File lock, File::Lock(state.lock(), /*wait=*/false));
  // Its presence means that the coordinator is ready.
  RemoveAll(state.client_file());
  RemoveAll(state.scratch());
  RETURN_IF_ERROR(MakeOwnFolder(state.scratch()));

  ASSIGN_OR_RETURN(const std::string token,
                   flags.token_file.empty()
                       ? ReadOrMakeRandomWord(state.token(), 32)
                       : ReadWord(flags.token_file));
  ASSIGN_OR_RETURN(const auto store, JobStore::Open(state.store()));
  ASSIGN_OR_RETURN(const auto users, Users::Open(state.store(), token));
  RETURN_IF_ERROR(FollowMovedFolder(state, *store));
  Uploads uploads(state, *quota);
  ASSIGN_OR_RETURN(const auto launcher, MakeLauncher(flags.launcher, state));
  Scheduler scheduler(
      {.state = state, .mlflow = mlflow.status(), .policy = policy}, *store,
      *launcher);
  RETURN_IF_ERROR(scheduler.Recover());
  const Backend backend{state, *store, *users, uploads, scheduler};
  ASSIGN_OR_RETURN(const auto server, RpcServer::Start(flags.rpc, backend));
  Endpoint endpoint = server->for_clients();
  endpoint.token = token;
  ASSIGN_OR_RETURN(const auto page, ServePage(flags, backend, endpoint));
  const std::unique_ptr<MlflowReporter> reporter =
      mlflow.ok() ? ReportToMlflow(flags, *mlflow, backend) : nullptr;

  scheduler.Start(launcher->EndpointForRanks(
      {.on_host = server->for_ranks(), .advertised = server->for_clients()}));
  Housekeeper housekeeper({state, retention, CacheHomesOf(state)}, *store,
                          scheduler);
  housekeeper.Start();
  absl::Status status =
      ServeUntilSignal(endpoint, state, *launcher, stop_signals);
  scheduler.Stop();
  return status;
}

}  // namespace traind
