#include "server/launcher_factory.h"

#include "server/launch/kubernetes/launcher.h"
#include "server/launch/local_launcher.h"
#include "server/launch/slurm/launcher.h"

namespace traind {
namespace {

constexpr ClusterLauncher kClusterLaunchers[] = {
    {"--kubernetes", kKubernetesHelp, MakeKubernetesLauncher},
    {"--slurm", kSlurmHelp, MakeSlurmLauncher},
};

}  // namespace

std::span<const ClusterLauncher> ClusterLaunchers() {
  return kClusterLaunchers;
}

absl::StatusOr<std::unique_ptr<Launcher>> MakeLauncher(
    const LauncherOptions& options, const StateFolder& state) {
  if (options.flag.empty()) return MakeLocalLauncher(options);
  for (const ClusterLauncher& launcher : kClusterLaunchers) {
    if (options.flag == launcher.flag) return launcher.make(options, state);
  }
  return BadSpec(options.flag, ": names no launcher");
}

}  // namespace traind
