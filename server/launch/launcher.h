#ifndef SERVER_LAUNCH_LAUNCHER_H_
#define SERVER_LAUNCH_LAUNCHER_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>
#include "common/base/status.h"
#include "common/fs/file.h"
#include "common/net/endpoint.h"
#include "common/system/process.h"

namespace traind {

// The ranks of one attempt. Destroying it kills those that this process
// launched. No call waits for another machine.
class Gang {
 public:
  // How a rank that has been adopted ends, as only its parent could tell more.
  static constexpr ExitStatus kUnknownExit{.code = -1};

  // What a cluster has done with the ranks.
  struct News {
    // Why some have yet to start.
    std::string waiting;
    // Why they are being taken away, through no fault of the job's.
    std::string disruption;
    // Why they will never start; UNAVAILABLE if other ranks might.
    absl::Status failure;
  };

  virtual ~Gang() = default;

  // For Launcher::Adopt.
  virtual std::string Name() const = 0;
  virtual int Pid(int rank) const = 0;
  // None while the rank runs. It does not wait.
  virtual std::optional<ExitStatus> Exit(int rank) = 0;
  // How a rank that has exited came to, if more is known than its status.
  virtual std::string ExplainExit(int /*rank*/) { return ""; }
  // No older than the exits given so far.
  virtual News Observe() { return {}; }
  // Asks every rank to save and stop.
  virtual void Terminate() = 0;
  virtual void Kill() = 0;
};

struct GangRequest {
  // With the attempt's own token.
  Endpoint coordinator;
  std::string job_id;
  int attempt = 0;
  // The ranks' logs go there.
  Path output_dir;
  int ranks = 1;
  // It divides `ranks`; 0 for a launcher that has no nodes.
  int ranks_per_node = 0;
  bool on_gpus = false;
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
