#ifndef SERVER_LAUNCH_LAUNCHER_H_
#define SERVER_LAUNCH_LAUNCHER_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>
#include "common/endpoint.h"
#include "common/file.h"
#include "common/process.h"
#include "common/status.h"

namespace traind {

// The ranks of one attempt. Destroying it kills those that this process
// launched, and waits for them.
class Gang {
 public:
  // How a rank that has been adopted ends, as only its parent could tell more.
  static constexpr ExitStatus kUnknownExit{.code = -1};

  virtual ~Gang() = default;

  // For Launcher::Adopt.
  virtual std::string Name() const = 0;
  virtual int Pid(int rank) const = 0;
  // None while the rank runs. It does not wait.
  virtual std::optional<ExitStatus> Exit(int rank) = 0;
  // Asks every rank to save and stop.
  virtual void Terminate() = 0;
  virtual void Kill() = 0;
};

struct GangRequest {
  // With the attempt's own token.
  Endpoint coordinator;
  // One for each rank.
  std::vector<Path> logs;
};

// Starts ranks somewhere.
class Launcher {
 public:
  virtual ~Launcher() = default;

  // Starts all or none.
  virtual absl::StatusOr<std::unique_ptr<Gang>> Launch(
      const GangRequest& request) = 0;
  // Finds the ranks that an earlier coordinator launched. They may be gone.
  virtual std::unique_ptr<Gang> Adopt(const std::string& name) = 0;
};

}  // namespace traind

#endif  // SERVER_LAUNCH_LAUNCHER_H_
