#ifndef SERVER_LAUNCH_LOCAL_LAUNCHER_H_
#define SERVER_LAUNCH_LOCAL_LAUNCHER_H_

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "server/launch/launcher.h"
#include "server/launch/launcher_options.h"

namespace traind {

// Runs ranks as child processes of the coordinator.
class LocalLauncher : public Launcher {
 public:
  // Each rank runs the program `worker`, and works out its share of a GPU from
  // the machine's slots. Unless `ranks_survive` is true, the kernel kills the
  // ranks when the thread that launched them ends.
  LocalLauncher(Path worker, Machine machine, bool ranks_survive)
      : worker_(std::move(worker)),
        machine_(machine),
        ranks_survive_(ranks_survive) {}

  Machine machine() const override { return machine_; }
  bool leaves_ranks() const override { return false; }
  std::string_view stop_notice() const override {
    return "Stopping once the running jobs have saved. A second signal leaves "
           "their ranks to finish alone.";
  }
  Endpoint EndpointForRanks(
      const CoordinatorEndpoints& coordinator) const override {
    return coordinator.on_host;
  }

  absl::StatusOr<std::unique_ptr<Gang>> Launch(
      const GangRequest& request) override;
  std::unique_ptr<Gang> Adopt(const std::string& name) override;

 private:
  const Path worker_;
  const Machine machine_;
  const bool ranks_survive_;
};

// Makes a launcher for this host's hardware and for the traind-worker that is
// installed beside the running program. By default it has one slot for each
// GPU, or for each core if there is no GPU.
absl::StatusOr<std::unique_ptr<Launcher>> MakeLocalLauncher(
    const LauncherOptions& options);

}  // namespace traind

#endif  // SERVER_LAUNCH_LOCAL_LAUNCHER_H_
