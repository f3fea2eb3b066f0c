#include "server/launch/slurm/batch.h"

#include <unistd.h>

#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/base/proto_json.h"
#include "common/base/text.h"
#include "common/spec/spec.h"
#include "server/launch/slurm/commands.h"

namespace traind {
namespace {

using Settings = v1::SlurmSettings;

// The script's arguments are the claim's path and then srun's command.
constexpr char kBeforeSetup[] = R"(#!/usr/bin/env bash
# If sbatch's answer was lost, a second job may have been submitted.
(set -o noclobber && echo "$SLURM_JOB_ID" >"$1") || exit 1
traind_command=("${@:2}")
set -e
)";
constexpr char kAfterSetup[] = R"(
# At SIGTERM the ranks save, and the job must last until they have. srun would
# kill them at that signal, so it gets a process group of its own.
trap : TERM USR1
set -m
"${traind_command[@]}"
)";

v1::SlurmNodeRequest NodeRequest(const Settings& settings,
                                 const GangRequest& request) {
  v1::SlurmNodeRequest node;
  node.set_coordinator(request.coordinator.address);
  node.set_server_name(request.coordinator.server_name);
  node.set_output_dir(request.output_dir);
  node.set_attempt(request.attempt);
  node.set_ranks_per_node(request.ranks_per_node);
  node.set_network_interface(settings.network_interface());
  auto& environment = *node.mutable_environment();
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::pair<std::string, std::string> variable =
        absl::StrSplit(*entry, absl::MaxSplits('=', 1));
    if (GoesInTheRequest(variable.first))
      environment[variable.first] = variable.second;
  }
  for (const auto& [name, value] : settings.env().fields()) {
    environment[name] =
        value.has_string_value() ? value.string_value() : ToJson(value);
  }
  environment[kRankTokenVariable] = request.coordinator.token;
  environment[kRankCertificateVariable] = request.coordinator.ca_certificate;
  return node;
}

// Returns the options that give each node one task, for sbatch and for srun.
// Not every version of srun takes them from the allocation.
std::vector<std::string> TaskOptions(const Settings& settings,
                                     const GangRequest& request) {
  const int nodes = request.ranks / request.ranks_per_node;
  return {absl::StrCat("--nodes=", nodes), absl::StrCat("--ntasks=", nodes),
          "--ntasks-per-node=1",
          absl::StrCat("--cpus-per-task=",
                       request.ranks_per_node * settings.cpus_per_rank()),
          "--export=ALL"};
}

template <typename Words = std::vector<std::string>>
void Append(std::vector<std::string>& command, const Words& words) {
  command.insert(command.end(), words.begin(), words.end());
}

void AddResources(const Settings& settings, const GangRequest& request,
                  std::vector<std::string>& command) {
  for (const auto& [option, value] :
       {std::pair{"--partition=", &settings.partition()},
        {"--account=", &settings.account()},
        {"--qos=", &settings.qos()},
        {"--constraint=", &settings.constraint()},
        {"--reservation=", &settings.reservation()}}) {
    if (!value->empty()) command.push_back(option + *value);
  }
  const int ranks = request.ranks_per_node;
  if (request.on_gpus) {
    const std::string& type = settings.gpu_type();
    command.push_back(
        absl::StrCat("--gres=gpu:", type, type.empty() ? "" : ":", ranks));
  }
  if (const auto bytes = ParseBytes(settings.memory_per_rank())) {
    const int64_t mebibytes = (*bytes - 1) / (1 << 20) + 1;
    command.push_back(absl::StrCat("--mem=", ranks * mebibytes, "M"));
  }
  command.push_back(absl::StrCat(
      "--time=", absl::ToInt64Minutes(DurationOf(settings.time_limit()))));
  // The ranks thus save in time even while there is no coordinator.
  command.push_back(absl::StrCat(
      "--signal=USR1@",
      absl::ToInt64Seconds(DurationOf(settings.checkpoint_before()))));
}

}  // namespace

absl::Status WriteBatch(const Settings& settings, const GangRequest& request,
                        const SlurmFolder& folder) {
  RETURN_IF_ERROR(folder.WriteRequest(NodeRequest(settings, request)));
  return WriteFileAtomically(
      folder.script(),
      absl::StrCat(kBeforeSetup, absl::StrJoin(settings.setup(), "\n"),
                   kAfterSetup));
}

std::vector<std::string> SbatchArguments(const Settings& settings,
                                         const GangRequest& request,
                                         const SlurmFolder& folder) {
  const std::string root = folder.root();
  std::vector<std::string> command = {
      "--parsable",
      "--no-requeue",
      "--job-name=" + folder.root().filename().string(),
      "--chdir=" + root,
      "--output=" + absl::StrReplaceAll(folder.log().string(), {{"%", "%%"}}),
      "--open-mode=append"};
  Append(command, TaskOptions(settings, request));
  AddResources(settings, request, command);
  Append(command, settings.sbatch_options());

  // One node's end must not end the others, which may be saving.
  Append(command,
         {folder.script(), folder.claim(), Path(settings.bin_dir()) / "srun",
          "--kill-on-bad-exit=0", "--wait=0", "--mpi=none"});
  Append(command, TaskOptions(settings, request));
  Append(command, settings.srun_options());
  Append(command, {settings.worker(), "slurm-node", root});
  return command;
}

}  // namespace traind
