#ifndef CLIENT_LOCAL_COORDINATOR_H_
#define CLIENT_LOCAL_COORDINATOR_H_

#include <memory>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/net/endpoint.h"
#include "common/system/process.h"

namespace traind {

// A coordinator run as a child, on a free port. It is stopped when this object
// goes, and killed when the thread that started it ends.
class LocalCoordinator {
 public:
  // Returns once it is ready. `binary` is traind; its log goes to `state_dir`.
  static absl::StatusOr<std::unique_ptr<LocalCoordinator>> Start(
      const Path& binary, const Path& state_dir,
      std::vector<std::string> flags);
  ~LocalCoordinator();

  const Endpoint& endpoint() const { return endpoint_; }
  Process& process() { return *process_; }

 private:
  LocalCoordinator() = default;

  std::unique_ptr<Process> process_;
  Endpoint endpoint_;
};

}  // namespace traind

#endif  // CLIENT_LOCAL_COORDINATOR_H_
