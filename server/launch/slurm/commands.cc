#include "server/launch/slurm/commands.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/text.h"
#include "common/spec/spec.h"
#include "common/system/process.h"

namespace traind {
namespace {

using Names = std::initializer_list<std::string_view>;

// The name comes last, because other jobs' names may hold anything.
constexpr char kFormat[] =
    "--Format=JobID:|,State:|,TimeLeft:|,PreemptTime:|,Reason:|,NodeList:|,"
    "Name:";
constexpr size_t kFields = 7;

bool StartsWithAny(std::string_view name, Names prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) {
    return name.starts_with(prefix);
  });
}

// Returns true for a variable that neither the commands nor the job may
// inherit. Slurm's own would change an option or hide a job, or belong to a job
// in which the coordinator itself runs.
bool IsWithheld(std::string_view name) {
  if (StartsWithAny(name, {"SLURM_CONF", "SLURM_SACK_"})) return false;
  return GoesInTheRequest(name) ||
         StartsWithAny(name, {"SLURM", "SBATCH_", "SCANCEL_", "SQUEUE_",
                              "SRUN_", "MLFLOW_", "CUDA_VISIBLE_DEVICES"});
}

// Slurm's commands exit with 1 for every error, so only their words tell an
// outage, maintenance or a full queue from a refusal.
bool MayPass(std::string_view error) {
  const Names phrases = {
      "unable to contact", "unable to establish", "timed out",
      "temporarily",       "connection",          "zero bytes",
      "communication",     "standby mode",        "authentication",
      "credential",        "unexpected message",  "maxsubmit",
      "grpsubmit",         "try again",           "i/o error",
      "message receive",   "message send",        "submissions disabled",
      "inactive or drain", "not available now"};
  return std::ranges::any_of(phrases, [&](std::string_view phrase) {
    return absl::StrContainsIgnoreCase(error, phrase);
  });
}

bool IsNumber(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, absl::ascii_isdigit);
}

// Reads [[DAYS-]HOURS:]MINUTES:SECONDS.
absl::Duration ParseTimeLeft(std::string_view text) {
  // That is squeue's word for a negative time.
  if (text == "INVALID") return absl::ZeroDuration();
  std::vector<std::string_view> parts =
      absl::StrSplit(text, absl::ByAnyChar("-:"));
  absl::Duration left;
  for (const absl::Duration unit :
       {absl::Seconds(1), absl::Minutes(1), absl::Hours(1), absl::Hours(24)}) {
    if (parts.empty()) break;
    int count = 0;
    if (!absl::SimpleAtoi(parts.back(), &count))
      return absl::InfiniteDuration();
    left += count * unit;
    parts.pop_back();
  }
  return left;
}

absl::StatusOr<Path> Locate(const v1::SlurmSettings& settings,
                            const std::string& program) {
  const char* path = std::getenv("PATH");
  const std::vector<std::string> folders =
      settings.bin_dir().empty()
          ? absl::StrSplit(path != nullptr ? path : "", ':', absl::SkipEmpty())
          : std::vector{settings.bin_dir()};
  for (const std::string& folder : folders) {
    Path file = Path(folder) / program;
    if (access(file.c_str(), X_OK) == 0) return file;
  }
  return absl::UnavailableError(absl::StrCat(
      program, " is not in ",
      settings.bin_dir().empty() ? "PATH; see bin_dir" : settings.bin_dir()));
}

// Holds a command's output in memory. On a full disk, a list of jobs would be
// cut short without an error.
class Capture {
 public:
  Capture() = default;
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture() { close(descriptor_); }

  Path path() const { return absl::StrCat("/proc/self/fd/", descriptor_); }

 private:
  const int descriptor_ = memfd_create("slurm", MFD_CLOEXEC);
};

absl::Status Unavailable(const absl::Status& status) {
  return absl::UnavailableError(status.message());
}

}  // namespace

bool SlurmJob::HasEnded() const {
  const Names ends = {"BOOT_FAIL", "CANCELLED", "COMPLETED",     "DEADLINE",
                      "FAILED",    "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED",
                      "REVOKED",   "TIMEOUT"};
  return std::ranges::count(ends, state) > 0;
}

absl::StatusOr<std::vector<SlurmJob>> ParseSlurmJobs(std::string_view output,
                                                     std::string_view suffix) {
  std::vector<SlurmJob> jobs;
  for (const std::string_view line : absl::StrSplit(output, '\n')) {
    if (!absl::StripAsciiWhitespace(line).ends_with(suffix)) continue;
    std::vector<std::string> fields = absl::StrSplit(line, '|');
    for (std::string& field : fields) absl::StripAsciiWhitespace(&field);
    if (fields.size() < kFields || !IsNumber(fields[0])) {
      return absl::UnavailableError(
          absl::StrCat("squeue printed an unknown line: ", Printable(line)));
    }
    // A reason is free text.
    jobs.push_back(
        {.id = fields[0],
         .state = fields[1],
         .time_left = ParseTimeLeft(fields[2]),
         .preempted = !fields[3].empty() && absl::ascii_isdigit(fields[3][0]),
         .reason = absl::StrJoin(fields.begin() + 4, fields.end() - 2, "|"),
         .nodes = fields.end()[-2],
         .name = fields.back()});
  }
  return jobs;
}

bool GoesInTheRequest(std::string_view name) {
  return StartsWithAny(name, {"AWS_", "HF_", "HUGGING"});
}

absl::Status SlurmCommands::Find(const v1::SlurmSettings& settings) {
  for (const char* program : {"sbatch", "scancel", "squeue"})
    RETURN_IF_ERROR(Locate(settings, program).status());
  return absl::OkStatus();
}

absl::StatusOr<std::string> SlurmCommands::Submit(
    const std::vector<std::string>& arguments) const {
  ASSIGN_OR_RETURN(const std::string output, Run("sbatch", arguments));
  // It prints ID or ID;CLUSTER, to which a site's wrapper may add lines.
  for (const std::string_view line : absl::StrSplit(output, '\n')) {
    const std::string_view id = line.substr(0, line.find(';'));
    if (IsNumber(id)) return std::string(id);
  }
  return absl::UnavailableError("sbatch printed no job id");
}

absl::StatusOr<std::vector<SlurmJob>> SlurmCommands::List(
    std::string_view suffix) const {
  ASSIGN_OR_RETURN(
      const std::string output,
      Run("squeue", {"--me", "--all", "--states=all", "--noheader", kFormat}));
  return ParseSlurmJobs(output, suffix);
}

// Both calls also give the name, as ids come again after slurmctld has lost its
// state.
absl::Status SlurmCommands::Signal(const SlurmJob& job) const {
  return Run("scancel", {"--signal=TERM", "--name=" + job.name, job.id})
      .status();
}

absl::Status SlurmCommands::Cancel(const SlurmJob& job) const {
  return Run("scancel", {"--name=" + job.name, job.id}).status();
}

absl::StatusOr<std::string> SlurmCommands::Run(
    const std::string& program,
    const std::vector<std::string>& arguments) const {
  const Capture output, errors;
  Process::Options options{.command = {"/usr/bin/env"},
                           .stdout_path = output.path(),
                           .stderr_path = errors.path(),
                           .own_process_group = true};
  std::vector<std::string>& command = options.command;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string name(*entry, std::strcspn(*entry, "="));
    if (IsWithheld(name)) command.insert(command.end(), {"-u", name});
  }
  ASSIGN_OR_RETURN(command.emplace_back(), Locate(settings_, program));
  command.insert(command.end(), arguments.begin(), arguments.end());

  const auto process = Process::Start(options);
  if (!process.ok()) return Unavailable(process.status());
  const std::string& timeout = settings_.command_timeout();
  const auto deadline = std::chrono::steady_clock::now() +
                        absl::ToChronoMilliseconds(DurationOf(timeout));
  while (!(*process)->HasExited()) {
    if (stop_.WaitForNotificationWithTimeout(absl::Milliseconds(10)) ||
        std::chrono::steady_clock::now() > deadline) {
      // A site's wrapper may have children.
      kill(-(*process)->pid(), SIGKILL);
      return absl::UnavailableError(absl::StrCat(
          program, " did not answer within command_timeout (", timeout, ")"));
    }
  }
  const ExitStatus exit = (*process)->Wait();
  if (exit.ok()) {
    absl::StatusOr<std::string> text = ReadFile(output.path());
    return text.ok() ? text : Unavailable(text.status());
  }
  const std::string error = absl::StrJoin(
      absl::StrSplit(ReadFile(errors.path()).value_or("").substr(0, 1000), '\n',
                     absl::SkipWhitespace()),
      "; ");
  const std::string message =
      error.empty() ? program + " " + exit.Describe() : Printable(error);
  return error.empty() || exit.signal != 0 || MayPass(error)
             ? absl::UnavailableError(message)
             : Failure(message);
}

}  // namespace traind
