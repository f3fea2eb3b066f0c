// traind: the coordinator.

#include <CLI/CLI.hpp>
#include <limits>
#include <string>
#include <vector>

#include "common/base/logging.h"
#include "common/cli/command_line.h"
#include "server/coordinator.h"
#include "server/launcher_factory.h"

namespace {

// Adds a flag for each cluster launcher, of which at most one may be given. A
// flag with an empty value leaves the ranks on this host.
std::vector<CLI::Option*> AddClusterFlags(CLI::App& app,
                                          traind::LauncherOptions& options) {
  std::vector<CLI::Option*> added;
  for (const traind::ClusterLauncher& launcher : traind::ClusterLaunchers()) {
    CLI::Option* option = app.add_option_function<std::string>(
        launcher.flag,
        [&options, flag = launcher.flag](const std::string& file) {
          if (file.empty()) return;
          options.flag = flag;
          options.settings_file = file;
        },
        launcher.help);
    for (CLI::Option* other : added) option->excludes(other);
    added.push_back(option);
  }
  return added;
}

}  // namespace

int main(int argc, char** argv) {
  traind::InitLogging();
  CLI::App app("The coordinator: stores jobs and launches their ranks.",
               "traind");
  traind::CoordinatorFlags flags;
  app.add_option("--listen", flags.rpc.listen,
                 "HOST:PORT; 0 picks a port, the last one if it is free")
      ->capture_default_str();
  app.add_option("--state-dir", flags.state_dir,
                 "Holds the jobs, the uploads and the admin's token")
      ->required();
  CLI::Option* shared =
      app.add_option("--shared-dir", flags.shared_dir,
                     "Holds the uploads and the jobs' output instead");
  app.add_option("--token-file", flags.token_file,
                 "Has the admin's token; default: one is made")
      ->check(CLI::ExistingFile);
  app.add_option("--http-port", flags.http_port,
                 "Serve the web page and /metrics on this port of the same "
                 "host; 0 picks one")
      ->check(CLI::Range(0, 65535));
  CLI::Option* slots =
      app.add_option(
             "--slots", flags.launcher.slots,
             "Ranks that may run at once; default: the GPUs, else the cores")
          ->check(CLI::Range(1, 4096));
  CLI::Option* roots = app.add_option(
      "--data-root", flags.data_roots,
      "A folder, s3://BUCKET/PREFIX or hf://USER in which jobs may read and "
      "write; may be repeated");
  app.add_option("--upload-quota", flags.upload_quota, "For each user")
      ->capture_default_str();
  app.add_option("--user-slots", flags.user_slots,
                 "N or USER=N: the slots that each user, or that one, may have "
                 "at once; may be repeated");
  app.add_option("--max-priority", flags.max_priority,
                 "The highest priority for all but the admin; default: any")
      ->check(CLI::Range(0, std::numeric_limits<int>::max()));
  app.add_option("--max-evictions", flags.max_evictions,
                 "Evictions that a job survives without a new checkpoint; "
                 "default: 20")
      ->check(CLI::Range(0, std::numeric_limits<int>::max()));
  app.add_option("--retention-age", flags.retention_age,
                 "Remove finished jobs' checkpoints and unused caches after "
                 "this time, such as 30d");
  app.add_option("--retention-size", flags.retention_size,
                 "Remove the oldest of them while all take more than this");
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
  const std::vector<CLI::Option*> clusters =
      AddClusterFlags(app, flags.launcher);
  app.add_option("--kubernetes-credentials",
                 flags.launcher.kubernetes_credentials,
                 "A folder with token, ca.crt and namespace")
      ->needs("--kubernetes")
      ->capture_default_str();
  CLI::Option* is_private =
      app.add_flag(
             "--private", flags.launcher.is_private,
             "For one user's command: jobs may use any path, and their ranks "
             "die with the coordinator")
          ->excludes(roots);
  for (CLI::Option* cluster : clusters)
    cluster->needs(shared, slots)->excludes(is_private);
  if (const auto code = traind::ParseCommandLine(app, argc, argv)) return *code;
  return traind::ReportAndExitCode(traind::RunCoordinator(flags));
}
