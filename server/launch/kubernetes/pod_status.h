#ifndef SERVER_LAUNCH_KUBERNETES_POD_STATUS_H_
#define SERVER_LAUNCH_KUBERNETES_POD_STATUS_H_

#include <optional>
#include <string>

#include "common/system/process.h"
#include "server/launch/kubernetes/json.h"

namespace traind {

// What a pod's status means for its ranks.
struct PodStatus {
  // Others may have been injected beside it.
  static constexpr char kContainer[] = "ranks";
  static PodStatus Of(const Json& pod);

  std::string name;
  // Why its container has yet to start.
  std::string waiting;
  // Who is taking it away.
  std::string disruption;
  // Once it has ended; with `ending` if there is more to say.
  std::optional<ExitStatus> exit;
  std::string ending;
};

// A pod that is taken away counts as having been told to stop, however it ends.
inline constexpr ExitStatus kToldToStop{.signal = SIGTERM};

}  // namespace traind

#endif  // SERVER_LAUNCH_KUBERNETES_POD_STATUS_H_
