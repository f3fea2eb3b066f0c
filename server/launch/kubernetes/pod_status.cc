#include "server/launch/kubernetes/pod_status.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/system/memory_kills.h"

namespace traind {
namespace {

// Its `reason`, and its `message` if it has one.
std::string Explain(const Json& state) {
  const std::string message = TextAt(state, "/message").substr(0, 500);
  return absl::StrCat(TextAt(state, "/reason"), message.empty() ? "" : ": ",
                      absl::StripAsciiWhitespace(message));
}

Json OurContainer(const Json& pod, const char* list) {
  for (const Json& container : At(pod, list)) {
    if (TextAt(container, "/name") == PodStatus::kContainer) return container;
  }
  return {};
}

const Json* FindCondition(const Json& pod, std::string_view type,
                          std::string_view status) {
  for (const Json& condition : At(pod, "/status/conditions")) {
    if (TextAt(condition, "/type") == type &&
        TextAt(condition, "/status") == status)
      return &condition;
  }
  return nullptr;
}

std::string WhyWaiting(const Json& pod, const Json& container) {
  if (container.contains("waiting"))
    return "is waiting (" + Explain(container["waiting"]) + ")";
  if (const Json* unscheduled = FindCondition(pod, "PodScheduled", "False"))
    return "has no node (" + Explain(*unscheduled) + ")";
  return "is pending";
}

std::string WhyDisrupted(const Json& pod) {
  if (const Json* target = FindCondition(pod, "DisruptionTarget", "True"))
    return "was evicted (" + Explain(*target) + ")";
  // The node has yet to free what the scheduler counts as free.
  const std::string reason = TextAt(pod, "/status/reason");
  if (reason == "UnexpectedAdmissionError" || reason.starts_with("OutOf"))
    return "was refused by its node (" + Explain(At(pod, "/status")) + ")";
  return At(pod, "/metadata/deletionTimestamp").is_null() ? "" : "was deleted";
}

void NoteEnd(const Json& pod, const Json& terminated, PodStatus& status) {
  const int code =
      terminated.is_null() ? kExitFailed : IntegerAt(terminated, "/exitCode");
  status.exit =
      code > 128 ? ExitStatus{.signal = code - 128} : ExitStatus{.code = code};
  // The runtime may not notice a kill of one rank, which the pod's first
  // process then reports in its last lines.
  status.out_of_memory =
      code != 0 &&
      (TextAt(terminated, "/reason") == "OOMKilled" ||
       absl::StrContains(TextAt(terminated, "/message"), kKilledForMemory));
  if (status.out_of_memory) {
    const std::string limit = TextAt(OurContainer(pod, "/spec/containers"),
                                     "/resources/limits/memory");
    status.ending =
        absl::StrCat("ran out of memory (OOMKilled",
                     limit.empty() ? "" : ", with a limit of ", limit, ")");
  } else if (terminated.is_null() || !TextAt(pod, "/status/reason").empty()) {
    // The kubelet has refused it, or has ended it for going over a limit.
    status.ending = "failed (" + Explain(At(pod, "/status")) + ")";
  } else if (code != 0) {
    status.ending =
        absl::StrCat("exited with code ", code, " (", Explain(terminated), ")");
  }
}

}  // namespace

PodStatus PodStatus::Of(const Json& pod) {
  PodStatus status{.name = TextAt(pod, "/metadata/name"),
                   .disruption = WhyDisrupted(pod)};
  const Json ours = OurContainer(pod, "/status/containerStatuses");
  const Json& container = At(ours, "/state");
  const Json& terminated = At(container, "/terminated");
  const bool ended =
      !terminated.is_null() || TextAt(pod, "/status/phase") == "Failed";
  // Only a finalizer keeps it.
  const bool gone = At(pod, "/metadata/deletionGracePeriodSeconds") == 0;
  if (!status.disruption.empty() && (ended || gone)) {
    status.exit = kToldToStop;
  } else if (ended) {
    NoteEnd(pod, terminated, status);
  } else if (!container.contains("running")) {
    status.waiting = WhyWaiting(pod, container);
  }
  for (std::string* text :
       {&status.waiting, &status.disruption, &status.ending}) {
    if (!text->empty()) *text = absl::StrCat("pod ", status.name, " ", *text);
  }
  return status;
}

}  // namespace traind
