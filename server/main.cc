// traind: the coordinator.

#include <CLI/CLI.hpp>

#include "common/cli/command_line.h"
#include "server/coordinator.h"

int main(int argc, char** argv) {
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
             "--slots", flags.slots,
             "Ranks that may run at once; default: the GPUs, else the cores")
          ->check(CLI::Range(1, 4096));
  CLI::Option* roots = app.add_option(
      "--data-root", flags.data_roots,
      "A folder in which jobs may read and write; may be repeated");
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
  CLI::Option* cluster =
      app.add_option("--kubernetes", flags.kubernetes,
                     "Run the ranks in pods, with this file's settings")
          ->needs(shared, slots);
  app.add_option("--kubernetes-credentials", flags.kubernetes_credentials,
                 "A folder with token, ca.crt and namespace")
      ->needs(cluster)
      ->capture_default_str();
  app.add_flag("--private", flags.is_private,
               "For one user's command: jobs may use any path, and their ranks "
               "die with the coordinator")
      ->excludes(roots, cluster);
  if (const auto code = traind::ParseCommandLine(app, argc, argv)) return *code;
  return traind::ReportAndExitCode(traind::RunCoordinator(flags));
}
