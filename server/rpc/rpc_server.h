#ifndef SERVER_RPC_RPC_SERVER_H_
#define SERVER_RPC_RPC_SERVER_H_

#include <memory>
#include <string>

#include "common/status.h"
#include "server/scheduler/scheduler.h"
#include "server/store/job_store.h"

namespace traind {

// Serves JobService and WorkerService, with gRPC health and reflection, until
// it is destroyed. Health and reflection tell nothing of jobs and need no
// token.
class RpcServer {
 public:
  // `listen` is HOST:PORT on loopback; port 0 picks one. `token` opens
  // JobService.
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(
      const std::string& listen, const std::string& token, Scheduler& scheduler,
      JobStore& store);

  virtual ~RpcServer() = default;

  // With the real port.
  virtual const std::string& address() const = 0;
};

}  // namespace traind

#endif  // SERVER_RPC_RPC_SERVER_H_
