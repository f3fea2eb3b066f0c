// trainctl: the command-line client.

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <map>

#include "client/commands.h"
#include "common/command_line.h"
#include "common/process.h"

namespace traind {
namespace {

using Command = absl::Status (*)(const Invocation&);

// Becomes traind-worker with the same arguments; returns only on an error.
absl::Status HandOverToWorker(char** argv) {
  ASSIGN_OR_RETURN(const Path worker, SiblingBinary("traind-worker"));
  execv(worker.c_str(), argv);
  return FileError(worker);
}

int Main(int argc, char** argv) {
  CLI::App app("Runs and inspects traind jobs.", "trainctl");
  app.require_subcommand(1);
  app.footer(
      "Exit codes: 0 done, 1 the job or its data failed, 2 bad usage or spec, "
      "3 "
      "coordinator unreachable or access denied.");
  ClientFlags flags;
  AddClientFlags(app, flags);

  Invocation invocation;
  SpecArguments spec;
  std::map<const CLI::App*, Command> commands;
  const auto add = [&](const char* name, const char* help, Command command) {
    CLI::App* subcommand = app.add_subcommand(name, help);
    commands[subcommand] = command;
    return subcommand;
  };
  for (CLI::App* command :
       {add("run", "Run a job and show its progress; needs no server",
            RunCommand),
        add("submit", "Submit a job and print its id", SubmitCommand)}) {
    spec.AddTo(*command);
    command->add_option("--output-dir", invocation.output_dir,
                        "Where the model and the metrics go");
  }
  add("list", "List the jobs", ListCommand);
  for (CLI::App* command :
       {add("get", "Show a job", GetCommand),
        add("watch", "Follow a job to its end", WatchCommand),
        add("wait", "Wait for a job and exit with its result", WaitCommand),
        add("cancel", "Stop a job", CancelCommand)}) {
    command->add_option("job", invocation.job, "The job's id")->required();
  }
  InspectCommands inspect(app);
  if (const auto code = ParseCommandLine(app, argc, argv)) return *code;
  if (inspect.parsed()) return ReportAndExitCode(HandOverToWorker(argv));

  invocation.config = flags.config;
  invocation.json = flags.json();
  invocation.spec = spec.path;
  invocation.overrides = spec.overrides;
  const absl::Status status = commands.at(app.get_subcommands()[0])(invocation);
  const int code = ReportAndExitCode(status);
  const bool no_access =
      absl::IsUnavailable(status) || absl::IsUnauthenticated(status);
  return no_access ? kExitNoAccess : code;
}

}  // namespace
}  // namespace traind

int main(int argc, char** argv) { return traind::Main(argc, argv); }
