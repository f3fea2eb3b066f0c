#include "client/doctor/check.h"

#include <algorithm>
#include <csignal>
#include <tuple>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/base/text.h"
#include "common/system/process.h"

namespace traind {
namespace {

constexpr ptrdiff_t kMostLines = 40;
constexpr size_t kMostLineBytes = 1000;
constexpr absl::Duration kTimeToDie = absl::Seconds(2);

std::vector<std::string_view> LinesOf(const std::string& text) {
  return absl::StrSplit(text, '\n', absl::SkipWhitespace());
}

bool ExitsWithin(Process& process, absl::Duration time) {
  const absl::Time deadline = absl::Now() + time;
  while (!process.HasExited()) {
    if (absl::Now() > deadline) return false;
    absl::SleepFor(absl::Milliseconds(10));
  }
  return true;
}

// Its own children die with it, as Process starts them.
absl::StatusOr<ExitStatus> RunChild(Process::Options options,
                                    absl::Duration timeout) {
  ASSIGN_OR_RETURN(options.command[0], SiblingBinary(options.command[0]));
  ASSIGN_OR_RETURN(std::unique_ptr<Process> child, Process::Start(options));
  if (ExitsWithin(*child, timeout)) return child->Wait();
  child->Signal(SIGKILL);
  // One that is stuck inside a driver cannot die, and the destructor would wait
  // for it.
  if (!ExitsWithin(*child, kTimeToDie)) std::ignore = child.release();
  return Failure("it did not end within ", absl::FormatDuration(timeout),
                 "; if the machine is only slow, raise --timeout");
}

}  // namespace

Outcome Outcome::Skipped(std::string name, std::string why) {
  return {std::move(name), Status::kSkipped, std::move(why)};
}

void Outcome::Fail(std::string why) {
  status = Status::kFailed;
  detail = std::move(why);
}

std::string TailOf(const std::string& text) {
  std::vector<std::string_view> lines = LinesOf(text);
  lines.erase(lines.begin(),
              lines.end() - std::min(std::ssize(lines), kMostLines));
  for (std::string_view& line : lines) line = line.substr(0, kMostLineBytes);
  return Printable(absl::StrJoin(lines, "\n"));
}

Outcome CheckRunner::Run(const std::string& name,
                         std::vector<std::string> command) const {
  const absl::Time start = absl::Now();
  const Path out_path = folder / (name + ".out");
  const Path err_path = folder / (name + ".err");
  const absl::StatusOr<ExitStatus> exit =
      RunChild({.command = std::move(command),
                // A job must reach neither the user's coordinator nor their
                // cache.
                .environment = {{"TRAIND_CONFIG", ""},
                                {"XDG_CACHE_HOME", folder},
                                {"TMPDIR", folder}},
                .stdout_path = out_path,
                .stderr_path = err_path,
                .own_process_group = true},
               timeout);
  const std::string out = ReadFile(out_path).value_or("");
  const std::string err = ReadFile(err_path).value_or("");
  Outcome outcome{.name = name,
                  .seconds = absl::ToDoubleSeconds(absl::Now() - start)};
  // Libraries print there too, as NCCL does under NCCL_DEBUG.
  std::string chatter;
  for (const std::string_view line : LinesOf(out)) {
    nlohmann::json facts =
        nlohmann::json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (facts.is_object()) {
      outcome.facts = std::move(facts);
    } else {
      absl::StrAppend(&chatter, line, "\n");
    }
  }
  outcome.output = TailOf(chatter + err);
  if (!exit.ok()) {
    outcome.Fail(std::string(exit.status().message()));
  } else if (exit->ok()) {
    outcome.detail = outcome.facts.value("detail", "");
  } else {
    outcome.Fail("it " + exit->Describe());
    for (std::string_view line : LinesOf(outcome.output)) {
      if (absl::ConsumePrefix(&line, "Error: ")) outcome.detail = line;
    }
  }
  return outcome;
}

}  // namespace traind
