#ifndef SERVER_LAUNCH_LOCAL_LAUNCHER_H_
#define SERVER_LAUNCH_LOCAL_LAUNCHER_H_

#include <memory>
#include <string>
#include <utility>
#include "server/launch/launcher.h"

namespace traind {

// Runs ranks as child processes.
class LocalLauncher : public Launcher {
 public:
  // Unless `ranks_survive`, the kernel kills the ranks when the thread that
  // launched them ends. From the coordinator's `slots` a rank works out its
  // share of a GPU.
  LocalLauncher(Path worker, int slots, bool ranks_survive)
      : worker_(std::move(worker)),
        slots_(slots),
        ranks_survive_(ranks_survive) {}

  absl::StatusOr<std::unique_ptr<Gang>> Launch(
      const GangRequest& request) override;
  std::unique_ptr<Gang> Adopt(const std::string& name) override;

 private:
  Path worker_;
  int slots_;
  bool ranks_survive_;
};

}  // namespace traind

#endif  // SERVER_LAUNCH_LOCAL_LAUNCHER_H_
