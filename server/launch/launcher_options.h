#ifndef SERVER_LAUNCH_LAUNCHER_OPTIONS_H_
#define SERVER_LAUNCH_LAUNCHER_OPTIONS_H_

#include <optional>
#include <string>

namespace traind {

// Holds the flags of traind that choose and configure the launcher.
struct LauncherOptions {
  // Names the flag that chose the launcher, such as "--kubernetes". It is empty
  // for the local launcher.
  std::string flag;
  // Holds that flag's value, which is the path of the launcher's settings.
  std::string settings_file;
  // Holds --slots. Every launcher but the local one requires that flag.
  std::optional<int> slots;
  // Holds --private, with which the ranks must die with the coordinator.
  bool is_private = false;
  // Holds --kubernetes-credentials.
  std::string kubernetes_credentials =
      "/var/run/secrets/kubernetes.io/serviceaccount";
};

}  // namespace traind

#endif  // SERVER_LAUNCH_LAUNCHER_OPTIONS_H_
