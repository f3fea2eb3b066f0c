#ifndef SERVER_RPC_RPC_SERVER_H_
#define SERVER_RPC_RPC_SERVER_H_

#include <memory>
#include <string>
#include "common/base/status.h"
#include "common/net/endpoint.h"
#include "server/scheduler/backend.h"

namespace traind {

// Serves JobService and WorkerService, with gRPC's health and reflection
// services, until it is destroyed. Health and reflection reveal nothing about
// jobs, so they need no token.
class RpcServer {
 public:
  // Each field holds traind's flag of the same name.
  struct Options {
    std::string listen = "127.0.0.1:0";
    std::string advertise;
    std::string tls_cert, tls_key, tls_ca;
    bool allow_insecure = false;
  };

  // Starts the server. With port 0, it reuses the port recorded in the state
  // folder if that is free, and otherwise picks one.
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(
      const Options& options, const Backend& backend);

  virtual ~RpcServer() = default;

  // Returns the endpoint that clients use. It has no token.
  virtual const Endpoint& for_clients() const = 0;
  // Returns the endpoint that ranks on this host use. It has no token.
  virtual const Endpoint& for_ranks() const = 0;
};

}  // namespace traind

#endif  // SERVER_RPC_RPC_SERVER_H_
