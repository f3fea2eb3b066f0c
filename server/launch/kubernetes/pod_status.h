#ifndef SERVER_LAUNCH_KUBERNETES_POD_STATUS_H_
#define SERVER_LAUNCH_KUBERNETES_POD_STATUS_H_

#include <optional>
#include <string>

#include "common/http/json.h"
#include "common/system/process.h"

namespace traind {

// Says what the status of a pod means for its ranks.
struct PodStatus {
  // The ranks run in the container of this name. The cluster may inject other
  // containers beside it.
  static constexpr char kContainer[] = "ranks";
  static PodStatus Of(const Json& pod);

  std::string name;
  // Says why the ranks' container has not started yet.
  std::string waiting;
  // Says why the cluster is taking the pod away.
  std::string disruption;
  // `exit` is set once the pod has ended. `ending` then explains the end, if
  // more is known than the status.
  std::optional<ExitStatus> exit;
  std::string ending;
  // Is true if the kernel killed the pod, or one of its ranks, for memory.
  bool out_of_memory = false;
};

// A pod that the cluster takes away counts as having been told to stop, however
// it ends.
inline constexpr ExitStatus kToldToStop{.signal = SIGTERM};

}  // namespace traind

#endif  // SERVER_LAUNCH_KUBERNETES_POD_STATUS_H_
