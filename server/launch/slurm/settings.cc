#include "server/launch/slurm/settings.h"

#include <algorithm>
#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/time/time.h"
#include "common/base/text.h"
#include "common/spec/spec.h"
#include "common/spec/yaml.h"
#include "common/system/process.h"
#include "server/launch/setting_checks.h"

namespace traind {
namespace {

using Settings = v1::SlurmSettings;
using Words = google::protobuf::RepeatedPtrField<std::string>;

// Other keys set these options, or they would break the launcher's own.
constexpr std::string_view kOwnOptions[] = {"--account",
                                            "--array",
                                            "--chdir",
                                            "--clusters",
                                            "--constraint",
                                            "--cpus-per-task",
                                            "--error",
                                            "--export",
                                            "--job-name",
                                            "--kill-on-bad-exit",
                                            "--mem",
                                            "--no-kill",
                                            "--nodes",
                                            "--ntasks",
                                            "--ntasks-per-node",
                                            "--open-mode",
                                            "--output",
                                            "--partition",
                                            "--qos",
                                            "--quiet",
                                            "--requeue",
                                            "--reservation",
                                            "--signal",
                                            "--test-only",
                                            "--time",
                                            "--uid",
                                            "--wait",
                                            "--wrap"};

// Slurm's own warning may come this much too early.
constexpr absl::Duration kSignalSlack = absl::Minutes(1);
// Slurm keeps the seconds of that warning in 16 bits.
constexpr absl::Duration kLongestWarning = absl::Hours(18);

absl::Status FillDefaults(Settings& settings) {
  if (!settings.has_max_ranks_per_node())
    settings.set_max_ranks_per_node(std::max(1, settings.gpus_per_node()));
  if (!settings.has_cpus_per_rank()) settings.set_cpus_per_rank(1);
  if (settings.checkpoint_before().empty()) {
    settings.set_checkpoint_before(absl::FormatDuration(
        std::min(absl::Minutes(10), DurationOf(settings.time_limit()) / 4)));
  }
  if (settings.start_timeout().empty()) settings.set_start_timeout("15m");
  if (settings.poll_interval().empty()) settings.set_poll_interval("10s");
  if (settings.command_timeout().empty()) settings.set_command_timeout("1m");
  if (settings.worker().empty()) {
    ASSIGN_OR_RETURN(const Path worker, SiblingBinary("traind-worker"));
    settings.set_worker(worker);
  }
  return absl::OkStatus();
}

absl::Status CheckTimes(const Settings& settings) {
  const absl::Duration limit = DurationOf(settings.time_limit());
  if (limit < absl::Minutes(2) || limit > absl::Hours(24 * 365) ||
      limit % absl::Minutes(1) != absl::ZeroDuration())
    return BadSpec(
        "time_limit: expected whole minutes, from 2m to a year, such as 24h "
        "or 3h30m");
  RETURN_IF_ERROR(CheckTime("checkpoint_before", settings.checkpoint_before()));
  const absl::Duration most = std::min(limit - kSignalSlack, kLongestWarning);
  if (DurationOf(settings.checkpoint_before()) > most)
    return BadSpec("checkpoint_before: must be at most ",
                   absl::FormatDuration(most), " with this time_limit");
  RETURN_IF_ERROR(CheckTime("start_timeout", settings.start_timeout()));
  RETURN_IF_ERROR(CheckTime("command_timeout", settings.command_timeout()));
  const absl::Duration poll = DurationOf(settings.poll_interval());
  if (poll < absl::Milliseconds(100) || poll > absl::Minutes(4))
    return BadSpec("poll_interval: expected a time from 100ms to 4m");
  return absl::OkStatus();
}

absl::Status CheckOptions(std::string_view key, const Words& options,
                          bool has_gpus) {
  for (const std::string& option : options) {
    const std::string name = option.substr(0, option.find('='));
    if (!name.starts_with("--") || name.size() == 2 ||
        name.find(' ') != std::string::npos || !IsOneLine(option))
      return BadSpec(key, ": expected --NAME or --NAME=VALUE, and not '",
                     Printable(option), "'");
    // Slurm takes any abbreviation.
    const auto is_meant = [&](std::string_view own) {
      return own.starts_with(name);
    };
    if (std::ranges::any_of(kOwnOptions, is_meant) ||
        (has_gpus && (name == "--gres" || name.starts_with("--gpus"))))
      return BadSpec(key, ": ", name,
                     " is left to the other settings and to traind");
  }
  return absl::OkStatus();
}

absl::Status CheckNames(const Settings& settings) {
  for (const auto& [key, value] :
       {std::pair{"partition", &settings.partition()},
        {"account", &settings.account()},
        {"qos", &settings.qos()},
        {"constraint", &settings.constraint()},
        {"reservation", &settings.reservation()},
        {"gpu_type", &settings.gpu_type()},
        {"worker", &settings.worker()},
        {"coordinator", &settings.coordinator()},
        {"network_interface", &settings.network_interface()},
        {"bin_dir", &settings.bin_dir()}}) {
    if (!IsOneLine(*value)) return BadSpec(key, ": expected one line of text");
  }
  if (!settings.worker().starts_with('/'))
    return BadSpec("worker: expected an absolute path");
  if (!settings.bin_dir().empty() && !settings.bin_dir().starts_with('/'))
    return BadSpec("bin_dir: expected an absolute path");
  if (!settings.coordinator().empty() &&
      settings.coordinator().find(':') == std::string::npos)
    return BadSpec("coordinator: expected HOST:PORT");
  for (const auto& [name, value] : settings.env().fields()) {
    const auto is_plain = [](char c) {
      return absl::ascii_isalnum(c) || c == '_';
    };
    if (name.empty() || !std::ranges::all_of(name, is_plain))
      return BadSpec("env: '", Printable(name), "' is no variable's name");
  }
  return CheckPlainValues("env", settings.env());
}

absl::Status Check(const Settings& settings) {
  if (settings.time_limit().empty()) return BadSpec("time_limit: is required");
  const int gpus = settings.gpus_per_node();
  if (gpus == 0 && !settings.gpu_type().empty())
    return BadSpec("gpu_type: needs gpus_per_node");
  RETURN_IF_ERROR(CheckRange("gpus_per_node", gpus, 0, 1024));
  RETURN_IF_ERROR(CheckRange("max_ranks_per_node",
                             settings.max_ranks_per_node(), 1,
                             gpus > 0 ? gpus : 1024));
  RETURN_IF_ERROR(
      CheckRange("cpus_per_rank", settings.cpus_per_rank(), 1, 1024));
  RETURN_IF_ERROR(CheckSize("memory_per_rank", settings.memory_per_rank()));
  RETURN_IF_ERROR(CheckTimes(settings));
  RETURN_IF_ERROR(
      CheckOptions("sbatch_options", settings.sbatch_options(), gpus > 0));
  RETURN_IF_ERROR(
      CheckOptions("srun_options", settings.srun_options(), gpus > 0));
  return CheckNames(settings);
}

}  // namespace

absl::StatusOr<Settings> LoadSlurmSettings(const Path& path) {
  const absl::StatusOr<std::string> text = ReadFile(path);
  if (!text.ok()) return BadSpec("--slurm: ", text.status().message());
  Settings settings;
  RETURN_IF_ERROR(ParseYaml(*text, path.string(), settings));
  RETURN_IF_ERROR(FillDefaults(settings));
  RETURN_IF_ERROR(Annotate(Check(settings), path.string()));
  return settings;
}

}  // namespace traind
