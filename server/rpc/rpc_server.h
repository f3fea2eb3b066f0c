#ifndef SERVER_RPC_RPC_SERVER_H_
#define SERVER_RPC_RPC_SERVER_H_

#include <memory>
#include <string>
#include "common/base/status.h"
#include "common/net/endpoint.h"
#include "server/backend.h"

namespace traind {

// Serves JobService and WorkerService, with gRPC health and reflection, until
// it is destroyed. Health and reflection tell nothing of jobs and need no
// token.
class RpcServer {
 public:
  // As traind's flags of these names.
  struct Options {
    std::string listen = "127.0.0.1:0";
    std::string advertise;
    std::string tls_cert, tls_key, tls_ca;
    bool allow_insecure = false;
  };

  // Port 0 takes the port that the state folder had last, if that is free.
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(
      const Options& options, const Backend& backend);

  virtual ~RpcServer() = default;

  // Neither has a token.
  virtual const Endpoint& for_clients() const = 0;
  virtual const Endpoint& for_ranks() const = 0;
};

}  // namespace traind

#endif  // SERVER_RPC_RPC_SERVER_H_
