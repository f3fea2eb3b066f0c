#include "client/input_check.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <iostream>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "client/remote_files.h"
#include "common/base/escape.h"
#include "common/cli/error_report.h"
#include "common/fs/data_files.h"
#include "common/spec/spec.h"
#include "common/system/process.h"

namespace traind {
namespace {

absl::Status SayNotChecked(std::string_view reason) {
  std::cerr << "Not checked: the model and the data, as " + EscapeLine(reason) +
                   "\n";
  return absl::OkStatus();
}

bool IsClosedToThisUser(const Path& path) {
  return access(path.c_str(), R_OK) != 0 && errno == EACCES;
}

}  // namespace

absl::Status RunValidate(const Invocation& invocation,
                         const std::vector<std::string>& overrides,
                         bool show_notices) {
  ASSIGN_OR_RETURN(const Path program, SiblingBinary("trainctl"));
  // A file without a name leaves nothing behind after an interrupt.
  const int log = memfd_create("errors", MFD_CLOEXEC);
  if (log < 0) return FileError("a file in memory");
  const absl::Cleanup close_log = [log] { close(log); };
  Process::Options options{
      .command = {program, "validate", "--output=json", "--retry-for",
                  invocation.retry_for},
      .environment = {{"TRAIND_CONFIG", invocation.config}},
      .stdout_path = "/dev/null",
      .stderr_path = absl::StrCat("/proc/self/fd/", log),
      .own_process_group = true};
  for (const std::string& assignment : overrides)
    options.command.push_back("--set=" + assignment);
  const bool is_like_flag =
      invocation.spec.size() > 1 && invocation.spec[0] == '-';
  options.command.push_back((is_like_flag ? "./" : "") + invocation.spec);
  ASSIGN_OR_RETURN(const auto process, Process::Start(options));

  absl::Status verdict;
  std::string said;
  size_t taken = 0;
  for (bool ended = false; !ended;) {
    absl::SleepFor(absl::Milliseconds(20));
    ended = process->HasExited();
    ASSIGN_OR_RETURN(const std::string text, ReadFile(options.stderr_path));
    const size_t end = ended ? text.size() : text.rfind('\n') + 1;
    for (const std::string_view line :
         absl::StrSplit(std::string_view(text).substr(taken, end - taken), '\n',
                        absl::SkipEmpty())) {
      const absl::Status error = ParseJsonError(line);
      verdict.Update(error);
      if (!error.ok()) continue;
      said = absl::StrCat(": ", line);
      if (show_notices) std::cerr << EscapeLine(line) + "\n";
    }
    taken = end;
  }
  const ExitStatus exit = process->Wait();
  if (exit.ok()) return absl::OkStatus();
  if (!verdict.ok()) return verdict;
  return absl::AbortedError(
      absl::StrCat("traind-worker ", exit.Describe(), said));
}

absl::Status CheckInputs(const Invocation& invocation,
                         const v1::GetServerResponse& server, v1::JobSpec spec,
                         std::set<std::string> server_keys,
                         v1::JobSpec accepted) {
  if (invocation.no_data_check)
    return SayNotChecked("--no-data-check was given");
  if (!SiblingBinary("traind-worker").ok())
    return SayNotChecked("traind-worker is not installed beside trainctl");
  for (const SpecPath& named : JobsNamedIn(spec)) server_keys.insert(named.key);
  for (const SpecPath& path : PathsOf(accepted)) {
    if (server_keys.contains(path.key) &&
        (!IsShared(server, *path.value) || IsClosedToThisUser(*path.value) ||
         std::ranges::any_of(FilesBehind(*path.value), IsClosedToThisUser)))
      return SayNotChecked("only the coordinator can read " + path.key);
  }
  // The coordinator's machine decides these two, and not this one.
  std::vector<std::string> overrides = invocation.overrides;
  const v1::ResourcesSpec& resources = accepted.resources();
  overrides.push_back(absl::StrCat("resources.ranks=", resources.ranks()));
  if (!resources.device().empty())
    overrides.push_back("resources.device=" + resources.device());

  absl::Status status =
      RunValidate(invocation, overrides, /*show_notices=*/true);
  // The job reaches the hub and buckets with the coordinator's network and
  // credentials, so a refusal here says nothing of the job.
  const bool out_of_reach =
      absl::IsUnavailable(status) || absl::IsPermissionDenied(status) ||
      absl::StrContains(status.message(), "cannot reach the hub for ") ||
      absl::StrContains(status.message(), " is gated; ");
  if (out_of_reach || absl::IsAborted(status))
    return SayNotChecked(absl::StrCat(
        "`validate` could not run to its end here: ", status.message()));
  return status;
}

}  // namespace traind
