#ifndef CLIENT_LOCAL_COORDINATOR_H_
#define CLIENT_LOCAL_COORDINATOR_H_

#include <memory>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/net/endpoint.h"
#include "common/system/process.h"

namespace traind {

// Runs a coordinator as a child process, on a free port. The child is stopped
// when this object is destroyed, and killed when the thread that started it
// ends.
class LocalCoordinator {
 public:
  // Starts `binary`, which is traind, and returns once it is ready. Its log
  // goes into `state_dir`.
  static absl::StatusOr<std::unique_ptr<LocalCoordinator>> Start(
      const Path& binary, const Path& state_dir,
      std::vector<std::string> flags);
  // Waits while the coordinator sends its last points to MLflow, unless an
  // interrupt comes. What it says about that goes to standard error.
  ~LocalCoordinator();

  const Endpoint& endpoint() const { return endpoint_; }
  Process& process() { return *process_; }

 private:
  LocalCoordinator() = default;

  std::unique_ptr<Process> process_;
  Endpoint endpoint_;
  Path log_;
  // Counts the log's bytes that have been shown, or are an earlier run's.
  size_t shown_bytes_ = 0;
};

}  // namespace traind

#endif  // CLIENT_LOCAL_COORDINATOR_H_
