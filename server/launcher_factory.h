// Makes the launcher that the coordinator's flags ask for.
#ifndef SERVER_LAUNCHER_FACTORY_H_
#define SERVER_LAUNCHER_FACTORY_H_

#include <memory>
#include <span>

#include "common/base/status.h"
#include "server/files/state_folder.h"
#include "server/launch/launcher.h"
#include "server/launch/launcher_options.h"

namespace traind {

// Describes a launcher that runs ranks on a cluster. Each one gives traind a
// flag, which takes the path of a settings file and needs --shared-dir and
// --slots.
struct ClusterLauncher {
  const char* flag;
  // `traind --help` shows this text for the flag.
  const char* help;
  absl::StatusOr<std::unique_ptr<Launcher>> (*make)(
      const LauncherOptions& options, const StateFolder& state);
};

// Returns the table of all launchers but the local one.
std::span<const ClusterLauncher> ClusterLaunchers();

// Makes the launcher whose flag is `options.flag`, or the local launcher if
// that is empty.
absl::StatusOr<std::unique_ptr<Launcher>> MakeLauncher(
    const LauncherOptions& options, const StateFolder& state);

}  // namespace traind

#endif  // SERVER_LAUNCHER_FACTORY_H_
