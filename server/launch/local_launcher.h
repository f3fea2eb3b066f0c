#ifndef SERVER_LAUNCH_LOCAL_LAUNCHER_H_
#define SERVER_LAUNCH_LOCAL_LAUNCHER_H_

#include <memory>
#include <utility>

#include "server/launch/launcher.h"

namespace traind {

// Runs ranks as child processes. The kernel kills them when the thread that
// launched them ends, so none outlives the coordinator.
class LocalLauncher : public Launcher {
 public:
  explicit LocalLauncher(Path worker) : worker_(std::move(worker)) {}

  absl::StatusOr<std::unique_ptr<Gang>> Launch(GangRequest request) override;

 private:
  Path worker_;
};

}  // namespace traind

#endif  // SERVER_LAUNCH_LOCAL_LAUNCHER_H_
