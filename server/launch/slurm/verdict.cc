#include "server/launch/slurm/verdict.h"

#include <algorithm>
#include <csignal>
#include <fstream>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/text.h"

namespace traind {

std::string TailOfLog(const SlurmFolder& folder) {
  constexpr std::streamoff kBytes = 600;
  std::ifstream file(folder.log(), std::ios::ate);
  file.seekg(std::max<std::streamoff>(0, file.tellg() - kBytes));
  std::string tail(kBytes, '\0');
  tail.resize(file.read(tail.data(), kBytes).gcount());
  return Printable(
      absl::StrJoin(absl::StrSplit(tail, '\n', absl::SkipWhitespace()), "; "));
}

bool WasRequeued(const SlurmJob& job, const SlurmFolder::Notes& notes) {
  return !notes.claimant.empty() &&
         (job.state == "PENDING" || job.state.starts_with("REQUEUE") ||
          job.state == "SPECIAL_EXIT");
}

SlurmDisruption FindDisruption(const SlurmJob& job,
                               const SlurmFolder::Notes& notes,
                               absl::Duration checkpoint_before) {
  const std::string& state = job.state;
  const std::string ending = state == "COMPLETING" ? job.reason : "";
  if (job.preempted || state == "PREEMPTED") return {"was preempted"};
  if (state == "NODE_FAIL" || state == "BOOT_FAIL" || ending == "NodeDown")
    return {"lost a node"};
  if (state == "TIMEOUT" || ending == "TimeLimit")
    return {"reached its time limit", true};
  if (notes.signals.contains(SIGUSR1) ||
      (state == "RUNNING" && job.time_left <= checkpoint_before))
    return {"neared its time limit", true};
  if (state == "DEADLINE") return {"passed its deadline"};
  if (state == "SUSPENDED" || state == "STOPPED") return {"was suspended"};
  if (WasRequeued(job, notes)) return {"was requeued"};
  const bool signalled = notes.signals.contains(SIGTERM);
  if (state == "CANCELLED" || (state == "COMPLETING" && signalled))
    return {"was cancelled"};
  return {signalled ? "got SIGTERM" : ""};
}

SlurmEnding ExplainEnding(const SlurmJob& job, const SlurmFolder& folder) {
  const std::string log = TailOfLog(folder);
  // The job's state is only FAILED if the kill was not in the batch step.
  if (job.state == "OUT_OF_MEMORY" || absl::StrContains(log, "oom-kill") ||
      absl::StrContains(log, "oom_kill") ||
      absl::StrContains(log, "Out Of Memory"))
    return {"ran out of memory (OUT_OF_MEMORY)", true};
  std::string what =
      absl::StrCat("is ", job.state, " (", job.reason, ") on ", job.nodes);
  if (!Exists(folder.log()))
    what += " and wrote no log; do the nodes have --shared-dir at that path?";
  return {log.empty() ? what : absl::StrCat(what, ": ", log)};
}

}  // namespace traind
