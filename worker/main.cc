// traind-worker runs one rank of a job. It also runs the commands that trainctl
// hands over because they need a model's files.

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cstdlib>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "common/base/escape.h"
#include "common/base/logging.h"
#include "common/base/text.h"
#include "common/cli/command_line.h"
#include "common/cli/standard_input.h"
#include "common/fs/disk.h"
#include "common/job/output_folder.h"
#include "common/spec/load.h"
#include "common/spec/location.h"
#include "common/spec/lora_spec.h"
#include "common/spec/resolved_spec.h"
#include "common/spec/spec.h"
#include "common/system/hardware.h"
#include "worker/doctor/checks.h"
#include "worker/evaluate/evaluate_command.h"
#include "worker/export/export_command.h"
#include "worker/generate/chat.h"
#include "worker/generate/generate.h"
#include "worker/generate/local_model.h"
#include "worker/generate/progress_lines.h"
#include "worker/generate/replay_samples.h"
#include "worker/inspect.h"
#include "worker/job/notices.h"
#include "worker/job/overlaps.h"
#include "worker/job/step_notices.h"
#include "worker/node.h"
#include "worker/plan/report.h"
#include "worker/push/push_command.h"
#include "worker/slurm_node.h"
#include "worker/train/rank.h"

namespace traind {
namespace {

void NotifyUser(const std::string& line) {
  std::cerr << EscapeLine(line) << "\n";
}

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

absl::Status Fetch(const std::string& id, const std::string& revision) {
  if (!Location::Parse(id).is_hub_id())
    return BadSpec("'", id, "' is not a hub id");
  v1::ModelSpec spec;
  spec.set_from(id);
  spec.set_revision(revision);
  if (!revision.empty() && !IsRevision(revision))
    return BadSpec("--revision: expected a branch, a tag or a commit");
  ASSIGN_OR_RETURN(ModelSource model, OpenModel(spec, NotifyUser));
  return model.FetchWeights();
}

// Lets `plan --gpu` work on any machine, and from a model's config alone.
void AdaptToRentedGpus(v1::JobSpec& spec) {
  if (DeviceOf(spec) == DeviceType::kCpu)
    NotifyUser("Notice: --gpu replaces resources.device, which is cpu");
  spec.mutable_resources()->set_device("cuda");
  if (!spec.resources().has_ranks())
    spec.mutable_resources()->set_ranks(
        std::max(1, spec.trainer().dp_shard_size()));
  const Path folder = spec.model().from();
  if (!spec.model().tokenizer().empty() || !folder.is_absolute() ||
      !Exists(folder / kConfigFile) || Exists(folder / "tokenizer.json"))
    return;
  spec.mutable_model()->set_tokenizer(kBytesTokenizer);
  NotifyUser(
      "Notice: the model's folder has no tokenizer.json, so each byte counts "
      "as a token, which overstates the tokens and the time; see "
      "model.tokenizer");
}

// Generates what neither the cache nor the spec's own output folder has.
absl::StatusOr<Path> SamplesToShow(Job& job, const Path& spec_file,
                                   const Path& scratch) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Device> device,
                   OpenLocalDevice(job.spec.device() == DeviceType::kCpu
                                       ? DeviceType::kCpu
                                       : DeviceType::kAuto));
  const SampleSetting setting{
      .device = *device,
      .memory_bytes = LocalMemoryBytes(*device),
      .path = OutputFolder(scratch).generated_replay(),
      .staged = scratch / "staged",
      .also_at = OutputFolder(spec_file.parent_path()).generated_replay(),
      .notify = NotifyUser,
      .progress = ProgressLines("Generating replay", NotifyUser)};
  RETURN_IF_ERROR(WriteReplaySamples(job, setting));
  return setting.path;
}

absl::StatusOr<std::unique_ptr<const Job>> LoadJob(
    const InspectCommands& inspect, bool for_rented_gpus) {
  const SpecArguments& arguments = inspect.spec;
  ASSIGN_OR_RETURN(SpecFile file,
                   LoadSpecFile(arguments.path, arguments.overrides));
  v1::JobSpec& spec = file.spec;
  if (for_rented_gpus) AdaptToRentedGpus(spec);
  RETURN_IF_ERROR(RefuseJobNames(spec));
  // A spec for GPUs can be checked on a machine that has none.
  const int least_gpus = DeviceOf(spec) == DeviceType::kCuda ? 1 : 0;
  ASSIGN_OR_RETURN(
      const ResolvedSpec resolved,
      ResolvedSpec::ForMachine(spec, std::max(CountGpus(), least_gpus)));
  ASSIGN_OR_RETURN(
      std::unique_ptr<Job> job,
      OpenJob(ResolvedSpec(WithOpenLoraKeys(resolved.proto(), file.given)),
              NotifyUser));
  std::unique_ptr<TemporaryFolder> scratch;
  const GeneratedSamples real = [&](Job& sized) -> absl::StatusOr<Path> {
    ASSIGN_OR_RETURN(scratch, TemporaryFolder::Create());
    return SamplesToShow(sized, arguments.path, scratch->path());
  };
  RETURN_IF_ERROR(LoadJobData(*job, NotifyUser, /*checkpoint=*/nullptr,
                              inspect.show->parsed() ? real : nullptr));
  return job;
}

// Without --slots, there is one for each rank, as under `trainctl run`.
absl::StatusOr<std::optional<Capacity>> CapacityHere(const v1::JobSpec& spec,
                                                     std::optional<int> slots) {
  const int ranks = spec.resources().ranks();
  if (slots && DeviceOf(spec) == DeviceType::kCpu)
    return BadSpec("--slots: applies only to a job on GPUs");
  if (slots && *slots < ranks)
    return BadSpec("--slots: the job's ", ranks, " ranks need one each");
  return Capacity::OfSmallestSlot(spec, slots.value_or(ranks));
}

// trainctl has already read a spec from there.
absl::Status TakeStandardInput(InspectCommands& inspect) {
  constexpr int64_t kMostFileBytes = 1 << 30;
  if (std::optional<std::string>& prompt = inspect.generation.prompt;
      prompt == "-") {
    ASSIGN_OR_RETURN(prompt, ReadPromptFromStandardInput());
  }
  for (std::string* file :
       {&inspect.generation.prompts, &inspect.evaluation.data}) {
    if (*file != "-") continue;
    RETURN_IF_ERROR(KeepStandardInput(kMostFileBytes));
    *file = kStandardInput;
  }
  return absl::OkStatus();
}

absl::Status Inspect(InspectCommands& inspect, bool json) {
  RETURN_IF_ERROR(TakeStandardInput(inspect));
  if (inspect.generate->parsed())
    return Generate(inspect.generation, NotifyUser, json, std::cout);
  if (inspect.chat->parsed())
    return Chat(inspect.chatting, NotifyUser, json, isatty(STDIN_FILENO) == 1,
                std::cin, std::cout);
  if (inspect.evaluate->parsed())
    return EvaluateCommand(inspect.evaluation, NotifyUser, json, std::cout);
  if (inspect.exporter->parsed())
    return ExportCommand(inspect.exporting, NotifyUser, json, std::cout);
  if (inspect.push->parsed())
    return PushCommand(inspect.pushing, NotifyUser, json, std::cout);
  const std::optional<int64_t> given =
      ParseBytes(inspect.device_memory.value_or(""));
  if (inspect.device_memory && given <= 0)
    return BadSpec("--device-memory: expected a size such as 80GiB");
  std::optional<GpuModel> gpu;
  if (inspect.gpu) {
    ASSIGN_OR_RETURN(gpu, Annotate(GpuModel::Named(*inspect.gpu), "--gpu"));
  }
  ASSIGN_OR_RETURN(const auto job, LoadJob(inspect, gpu.has_value()));
  for (const std::string& line : Notices(*job)) NotifyUser(line);
  if (!inspect.show->parsed()) {
    for (const std::string& line : StepNotices(*job)) NotifyUser(line);
    for (const std::string& line : FindOverlaps(*job).lines) NotifyUser(line);
  }
  if (gpu) {
    PrintPlan(*job, Capacity::OfRented(*gpu, job->spec.proto()), gpu, json,
              std::cout);
  } else if (inspect.plan->parsed()) {
    ASSIGN_OR_RETURN(
        const std::optional<Capacity> capacity,
        given ? std::optional(Capacity::OfGiven(*given, job->spec.proto()))
              : CapacityHere(job->spec.proto(), inspect.slots));
    PrintPlan(*job, capacity, /*gpu=*/std::nullopt, json, std::cout);
  } else if (inspect.held_out) {
    return inspect.stats->parsed()
               ? PrintHeldOutStats(*job, *inspect.held_out, json, std::cout)
               : PrintHeldOutExamples(*job, *inspect.held_out, inspect.limit,
                                      json, std::cout);
  } else if (inspect.stats->parsed()) {
    PrintDataStats(*job, json, std::cout);
  } else if (inspect.show->parsed()) {
    PrintExamples(*job, inspect.limit, json, std::cout);
  } else {
    PrintValid(*job, json, std::cout);
  }
  return absl::OkStatus();
}

CLI::App* AddCheckCommand(CLI::App& app, CheckArguments& to) {
  CLI::App* check =
      app.add_subcommand("check", "Run a check for `trainctl doctor`");
  check->add_option("name", to.name)
      ->required()
      ->check(CLI::IsMember(
          {"libraries", "driver", "device", "kernels", "collectives"}));
  check->add_option("--gpu", to.gpu)->check(CLI::NonNegativeNumber);
  check->add_option("--ranks", to.ranks)->check(CLI::PositiveNumber);
  check->add_option("--gpus", to.gpus)->check(CLI::NonNegativeNumber);
  CLI::Option* store = check->add_option("--store", to.store);
  check->add_option("--rank", to.rank)->needs(store);
  return check;
}

int Main(int argc, char** argv) {
  InitLogging();
  ExitAtMappedReadErrors();
  CLI::App app("Runs a rank for traind, and inspects data for trainctl.",
               "traind-worker");
  app.require_subcommand(1);

  Endpoint coordinator;
  int rank = 0;
  CLI::App* run = app.add_subcommand("rank", "Be one rank of a job");
  run->add_option("--rank", rank)->required();
  int slots = 0;
  run->add_option("--slots", slots, "The coordinator's, if it runs here");

  Node node;
  CLI::App* pod = app.add_subcommand("node", "Run the ranks of one pod");
  pod->add_option("--index", node.index)
      ->envname("JOB_COMPLETION_INDEX")
      ->required();
  pod->add_option("--ranks", node.ranks)->required();
  pod->add_option("--output-dir", node.output_dir)->required();
  pod->add_option("--attempt", node.attempt)->required();
  for (CLI::App* command : {run, pod}) {
    command->add_option("--coordinator", coordinator.address)->required();
    command->add_option("--server-name", coordinator.server_name);
  }

  Path slurm_folder;
  CLI::App* slurm =
      app.add_subcommand("slurm-node", "Run the ranks of one Slurm node");
  slurm->add_option("folder", slurm_folder)->required();

  std::string model, revision;
  CLI::App* fetch = app.add_subcommand("fetch", "Download a hub model");
  fetch->add_option("model", model)->required();
  fetch->add_option("--revision", revision);

  CheckArguments check_arguments;
  const CLI::App* check = AddCheckCommand(app, check_arguments);

  ClientFlags flags;
  AddClientFlags(app, flags);
  InspectCommands inspect(app);
  if (const auto code = ParseCommandLine(app, argc, argv)) return *code;

  if (run->parsed()) {
    coordinator.token = Variable(kRankTokenVariable);
    coordinator.ca_certificate = Variable(kRankCertificateVariable);
    RunRank(coordinator, rank, Variable(kRankHostVariable), slots);
  }
  if (pod->parsed()) {
    node.rank_arguments = {"--coordinator", coordinator.address,
                           "--server-name", coordinator.server_name};
    const absl::StatusOr<int> code = RunNode(node);
    return code.ok() ? *code : ReportAndExitCode(code.status());
  }
  if (slurm->parsed()) return RunSlurmNode(slurm_folder);
  if (check->parsed()) RunCheck(check_arguments);
  if (fetch->parsed())
    return ReportAndExitCode(
        WatchingDisk([&] { return Fetch(model, revision); }));
  try {
    return ReportAndExitCode(
        WatchingDisk([&] { return Inspect(inspect, flags.json()); }),
        flags.json());
  } catch (const c10::Error& error) {
    return ReportAndExitCode(Failure(error.what_without_backtrace()),
                             flags.json());
  }
}

}  // namespace
}  // namespace traind

int main(int argc, char** argv) { return traind::Main(argc, argv); }
