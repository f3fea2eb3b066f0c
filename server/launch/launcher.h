#ifndef SERVER_LAUNCH_LAUNCHER_H_
#define SERVER_LAUNCH_LAUNCHER_H_

#include <functional>
#include <memory>
#include <vector>

#include "common/endpoint.h"
#include "common/file.h"
#include "common/process.h"
#include "common/status.h"

namespace traind {

// The ranks of one attempt. Destroying it kills those that are left and waits
// for them, and for their `on_exit` calls.
class Gang {
 public:
  virtual ~Gang() = default;

  virtual int Pid(int rank) const = 0;
  // Asks every rank to stop.
  virtual void Terminate() = 0;
  virtual void Kill() = 0;
};

struct GangRequest {
  // With the attempt's own token.
  Endpoint coordinator;
  // One for each rank.
  std::vector<Path> logs;
  // Called once for each rank, from another thread.
  std::function<void(int rank, ExitStatus)> on_exit;
};

// Starts ranks somewhere.
class Launcher {
 public:
  virtual ~Launcher() = default;

  // Starts all or none; after an error `on_exit` is never called.
  virtual absl::StatusOr<std::unique_ptr<Gang>> Launch(GangRequest request) = 0;
};

}  // namespace traind

#endif  // SERVER_LAUNCH_LAUNCHER_H_
