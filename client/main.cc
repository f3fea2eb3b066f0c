// trainctl: the command-line client.

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <map>

#include "client/commands.h"
#include "client/completion.h"
#include "client/doctor/doctor.h"
#include "client/import/import_command.h"
#include "client/job_specs.h"
#include "client/resume_changes.h"
#include "common/cli/command_line.h"
#include "common/cli/standard_input.h"
#include "common/fs/disk.h"
#include "common/system/process.h"

namespace traind {
namespace {

using Command = absl::Status (*)(const Invocation&, const Client&);

constexpr int64_t kMostSpecFileBytes = 1 << 20;
constexpr char kJobHelp[] = "A job's id, the start of its id, or its name";
constexpr char kJobOrFolderHelp[] =
    "A job's id, the start of its id, its name, or its output folder";

// Becomes traind-worker with the same arguments; returns only on an error.
absl::Status HandOverToWorker(const Invocation& invocation,
                              const std::vector<std::string>& models,
                              const std::vector<std::string>& with_a_choice,
                              std::vector<char*> arguments) {
  RETURN_IF_ERROR(ProvideJobModels(invocation, models, with_a_choice));
  ASSIGN_OR_RETURN(std::vector<std::string> overrides, LocateJobs(invocation));
  for (std::string& assignment : overrides)
    arguments.push_back(assignment.insert(0, "--set=").data());
  arguments.push_back(nullptr);
  ASSIGN_OR_RETURN(const Path worker, SiblingBinary("traind-worker"));
  RETURN_IF_ERROR(DiskWatch::Check());
  execv(worker.c_str(), arguments.data());
  return FileError(worker);
}

void AddStartOverFlag(CLI::App& command, Invocation& invocation) {
  command.add_flag("--start-over", invocation.start_over,
                   "Train from the beginning if no whole checkpoint is left");
}

// The commands that need a configured coordinator.
class ServerCommands {
 public:
  ServerCommands(CLI::App& app, Invocation& invocation)
      : app_(app), invocation_(invocation) {}

  CLI::App* Add(CLI::App& parent, const char* name, const char* help,
                Command command) {
    CLI::App* added = parent.add_subcommand(name, help);
    commands_[added] = command;
    return added;
  }

  void AddJobCommands() {
    CLI::App* list = Add(app_, "list", "List the jobs", ListCommand);
    list->add_option("--name", invocation_.name, "Only those with this name");
    list->add_option("--tag", invocation_.tag, "Only those with this tag");
    get_ = app_.add_subcommand("get", "Show jobs");
    get_->add_option("job", invocation_.jobs, kJobOrFolderHelp)->required();
    OnJob("watch", "Follow a job to its end", WatchCommand);
    OnJobs("wait", "Wait for jobs and exit with their result", WaitCommand);
    logs_ = app_.add_subcommand("logs", "Print what the ranks wrote");
    logs_->add_option("job", invocation_.job, kJobOrFolderHelp)->required();
    logs_->add_flag("-f,--follow", invocation_.follow,
                    "Go on until the job ends");
    logs_->add_option("--attempt", invocation_.attempt, "Only this attempt");
    logs_->add_option("--rank", invocation_.rank, "Only this rank");
    OnJobs("pause", "Save jobs and free their slots", PauseCommand);
    resume_ = Add(
        app_, "resume",
        "Go on with a job, also with more steps or another rate, or resize it",
        ResumeCommand);
    resume_->add_option("job", invocation_.jobs, kJobOrFolderHelp)->required();
    resume_->add_option("--ranks", invocation_.ranks, "On this many ranks")
        ->check(CLI::Range(1, 4096));
    resume_
        ->add_option("--set", invocation_.overrides,
                     "Changes the length, the rate or the schedule from here "
                     "on: dotted.key=value")
        ->allow_extra_args(false);
    AddStartOverFlag(*resume_, invocation_);
    OnJobs("cancel", "Stop jobs for good", CancelCommand);
    OnJobs(
        "delete",
        "Forget jobs, and remove the files that the coordinator kept for them",
        DeleteCommand);
    CLI::App* download = OnJob(
        "download", "Fetch a job's model, metrics and logs", DownloadCommand);
    download->add_option("dir,--output-dir", invocation_.output_dir,
                         "Where to; default: the job's id");
    download->add_flag("--checkpoints", invocation_.with_checkpoints,
                       "Its checkpoints too");
  }

  void AddUserCommands() {
    CLI::App& user = *app_.add_subcommand("user", "Manage users; for the admin")
                          ->require_subcommand(1);
    CLI::App* add =
        Add(user, "add", "Add a user, and write a client.yaml for them",
            AddUserCommand);
    add->add_option("--file", invocation_.user_file,
                    "Where to; default: NAME.yaml");
    Add(user, "list", "List the users", ListUsersCommand);
    for (CLI::App* command :
         {add, Add(user, "remove", "Revoke a user's token; their jobs stay",
                   RemoveUserCommand)}) {
      command->add_option("name", invocation_.user, "The user's name")
          ->required();
    }
  }

  absl::Status Run() const {
    if (get_->parsed()) return GetCommand(invocation_);
    if (logs_->parsed()) return LogsCommand(invocation_);
    if (resume_->parsed() && ResumesFolder(invocation_))
      return ResumeFolder(invocation_);
    ASSIGN_OR_RETURN(const std::unique_ptr<Client> client,
                     Connect(invocation_));
    return commands_.at(&CommandGiven(app_))(invocation_, *client);
  }

 private:
  CLI::App* OnJob(const char* name, const char* help, Command command) {
    CLI::App* added = Add(app_, name, help, command);
    added->add_option("job", invocation_.job, kJobHelp)->required();
    return added;
  }

  CLI::App* OnJobs(const char* name, const char* help, Command command) {
    CLI::App* added = Add(app_, name, help, command);
    added->add_option("job", invocation_.jobs, kJobHelp)->required();
    return added;
  }

  CLI::App& app_;
  Invocation& invocation_;
  std::map<const CLI::App*, Command> commands_;
  // These three connect only if they are given no output folder.
  CLI::App* get_ = nullptr;
  CLI::App* logs_ = nullptr;
  CLI::App* resume_ = nullptr;
};

CLI::App* AddMetricsCommand(CLI::App& app, Invocation& invocation) {
  CLI::App* metrics =
      app.add_subcommand("metrics", "Print or plot each step's metrics");
  metrics->add_option("job", invocation.job, kJobOrFolderHelp)->required();
  metrics
      ->add_option("--points", invocation.points,
                   "Only this many evenly spaced steps")
      ->check(CLI::Range(1, 10'000));
  CLI::Option* plot =
      metrics->add_flag("--plot", invocation.plot, "Draw one of them");
  metrics->add_option("--field", invocation.field, "Which: a column of the CSV")
      ->needs(plot)
      ->capture_default_str();
  return metrics;
}

CLI::App* AddSweepCommand(CLI::App& app, SpecArguments& spec,
                          Invocation& invocation) {
  CLI::App* sweep = app.add_subcommand(
      "sweep", "Run a job for each combination of some values, and rank them");
  spec.AddTo(*sweep);
  sweep
      ->add_option("--grid", invocation.grid,
                   "A key and its values: dotted.key=value,value")
      ->required();
  sweep->add_option("--output-dir", invocation.output_dir,
                    "Holds a folder for each job");
  CLI::Option* halving =
      sweep->add_flag("--stop-worse-half", invocation.stop_worse_half,
                      "Cancel the worse half of the jobs early");
  sweep
      ->add_option("--stop-at", invocation.stop_at,
                   "At this share of their steps")
      ->check(CLI::Range(0.05, 0.9))
      ->needs(halving)
      ->capture_default_str();
  sweep
      ->add_option("--slots", invocation.slots,
                   "Without a coordinator, the ranks that may run at once; "
                   "default: the GPUs, or one job")
      ->check(CLI::Range(1, 4096));
  sweep->add_option("--request-id", invocation.request_id,
                    "Tells this sweep from an earlier one with the same grid");
  sweep->add_flag("--retry-failed", invocation.retry_failed,
                  "Resume the jobs that failed in an earlier run of the sweep");
  sweep->add_flag("--no-data-check", invocation.no_data_check,
                  "Check only the specs first, and not the models and data");
  return sweep;
}

CLI::App* AddCompareCommand(CLI::App& app, Invocation& invocation) {
  CLI::App* compare = app.add_subcommand(
      "compare", "Show how the specs, results and curves of jobs differ");
  compare->add_option(
      "job", invocation.jobs,
      "The jobs' ids, names or output folders, or a sweep's folder");
  compare->add_option("--tag", invocation.tag, "All jobs with this tag too");
  compare
      ->add_option("--field", invocation.field,
                   "Plot this column of the CSV; default: the loss and the "
                   "score")
      ->each([&](const std::string&) { invocation.plot = true; });
  return compare;
}

CLI::App* AddImportCommand(CLI::App& app, ImportArguments& arguments) {
  CLI::App* command = app.add_subcommand(
      "import", "Turn a recipe of Axolotl, LLaMA-Factory or TRL into a spec");
  command->add_option("file", arguments.path, "The recipe")->required();
  command
      ->add_option("--from", arguments.trainer,
                   "Its trainer; default: what its keys suggest")
      ->check(CLI::IsMember({"axolotl", "llama-factory", "trl"}));
  command
      ->add_option("--objective", arguments.objective,
                   "Which of TRL's trainers it is for; default: a guess")
      ->check(CLI::IsMember({"sft", "dpo", "orpo", "simpo", "kto", "distill"}));
  command->add_option("--ranks", arguments.ranks, "The devices that it ran on")
      ->check(CLI::Range(1, 4096));
  return command;
}

absl::Status CheckWords(const Invocation& invocation) {
  std::vector<std::string> words = invocation.jobs;
  words.insert(words.end(), {invocation.job, invocation.name, invocation.tag,
                             invocation.user, invocation.request_id});
  for (const std::string& word : words) {
    if (!IsOneLine(word)) return BadSpec("'", word, "' is not plain text");
  }
  return absl::OkStatus();
}

int ExitCodeOfCall(const absl::Status& status) {
  const bool no_access = absl::IsUnavailable(status) ||
                         absl::IsUnauthenticated(status) ||
                         absl::IsPermissionDenied(status);
  return no_access ? kExitNoAccess : ExitCodeFor(status);
}

int Main(int argc, char** argv) {
  CLI::App app("Runs and inspects traind jobs.", "trainctl");
  app.require_subcommand(1);
  app.footer(
      "Exit codes: 0 done, 1 the job or its data failed, 2 bad usage or spec, "
      "3 coordinator unreachable or access denied.");
  ClientFlags flags;
  AddClientFlags(app, flags);

  Invocation invocation;
  ServerCommands commands(app, invocation);
  SpecArguments spec;
  CLI::App* run = app.add_subcommand(
      "run", "Run or resume a job, and show its progress; needs no server");
  CLI::App* submit = commands.Add(
      app, "submit", "Submit a job and print its id", SubmitCommand);
  for (CLI::App* command : {run, submit}) {
    spec.AddTo(*command);
    command->add_option("--output-dir", invocation.output_dir,
                        "Where the model, the metrics and the checkpoints go");
    AddStartOverFlag(*command, invocation);
  }
  submit->add_option("--request-id", invocation.request_id,
                     "A repeat with this id gives the same job");
  CLI::Option* validate_only =
      submit->add_flag("--validate-only", invocation.validate_only,
                       "Check the job, its model and its data, and store none");
  submit
      ->add_flag("--no-data-check", invocation.no_data_check,
                 "Leave the model and the data out of that check")
      ->needs(validate_only);
  commands.AddJobCommands();
  const CLI::App* metrics = AddMetricsCommand(app, invocation);
  const CLI::App* sweep = AddSweepCommand(app, spec, invocation);
  const CLI::App* compare = AddCompareCommand(app, invocation);
  InspectCommands inspect(app);
  commands.AddUserCommands();
  std::string timeout = "60s";
  CLI::App* doctor = app.add_subcommand(
      "doctor", "Check that this machine works; a bug report needs the output");
  doctor->add_option("--timeout", timeout, "For each check")
      ->capture_default_str();
  ImportArguments recipe;
  const CLI::App* importer = AddImportCommand(app, recipe);
  std::string shell;
  app.add_subcommand("completion",
                     "Print a script for `source <(trainctl completion bash)`")
      ->add_option("shell", shell)
      ->required()
      ->check(CLI::IsMember({"bash", "zsh"}));

  if (const auto code = ParseCommandLine(app, argc, argv)) return *code;
  invocation.csv = flags.format == "csv";
  if (invocation.csv && !metrics->parsed())
    return ReportAndExitCode(BadSpec("--output: only `metrics` gives csv"));
  if (!shell.empty()) {
    std::cout << CompletionScript(app, shell);
    return ReportAndExitCode(absl::OkStatus());
  }
  if (importer->parsed())
    return ReportAndExitCode(ImportCommand(recipe, flags.json()), flags.json());
  if (doctor->parsed())
    return ReportAndExitCode(DoctorCommand(timeout, flags.json()),
                             flags.json());

  invocation.config = flags.config;
  invocation.retry_for = flags.retry_for;
  invocation.json = flags.json();
  if (inspect.parsed()) spec = inspect.spec;
  invocation.spec = spec.path;
  if (!spec.path.empty()) invocation.overrides = spec.overrides;
  const DiskWatch watch;
  absl::Status status = CheckWords(invocation);
  if (status.ok() && invocation.spec == "-")
    status = KeepStandardInput(kMostSpecFileBytes);
  if (status.ok()) status = LocateSpec(invocation);
  if (status.ok() && inspect.parsed()) {
    std::vector<char*> arguments(argv, argv + argc);
    // The worker has no coordinator to ask for a job's spec.
    for (char*& argument : arguments) {
      if (argument == spec.path) argument = invocation.spec.data();
    }
    status =
        HandOverToWorker(invocation, inspect.ModelNames(),
                         inspect.ModelsWithAChoice(), std::move(arguments));
  }
  if (status.ok()) {
    status = run->parsed()       ? RunCommand(invocation)
             : metrics->parsed() ? MetricsCommand(invocation)
             : sweep->parsed()   ? SweepCommand(invocation)
             : compare->parsed() ? CompareCommand(invocation)
                                 : commands.Run();
  }
  if (!DiskWatch::Check().ok()) status = DiskWatch::Check();
  return ReportAndExitCode(status, flags.json(), ExitCodeOfCall);
}

}  // namespace
}  // namespace traind

int main(int argc, char** argv) { return traind::Main(argc, argv); }
