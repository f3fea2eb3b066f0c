#include "server/rpc/rpc_server.h"

#include <arpa/inet.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <chrono>

#include "absl/strings/numbers.h"
#include "server/rpc/services.h"

namespace traind {
namespace {

bool IsLoopback(const std::string& host) {
  in_addr address;
  return host == "localhost" || host == "[::1]" ||
         (inet_pton(AF_INET, host.c_str(), &address) == 1 &&
          ntohl(address.s_addr) >> 24 == 127);
}

class GrpcServer : public RpcServer {
 public:
  GrpcServer(const std::string& token, Scheduler& scheduler, JobStore& store)
      : jobs_(token, scheduler, store), workers_(scheduler) {}

  ~GrpcServer() override {
    if (server_ == nullptr) return;
    // Time for watchers to get their jobs' last events.
    server_->Shutdown(std::chrono::system_clock::now() +
                      std::chrono::milliseconds(500));
  }

  absl::Status Listen(const std::string& listen) {
    const size_t colon = listen.rfind(':');
    const std::string host = listen.substr(0, colon);
    int port = 0;
    if (colon == std::string::npos ||
        !absl::SimpleAtoi(listen.substr(colon + 1), &port) || port < 0 ||
        port > 65535) {
      return BadSpec("--listen: expected HOST:PORT, found '", listen, "'");
    }
    if (!IsLoopback(host)) {
      return BadSpec("--listen: '", host,
                     "' is not a loopback address; there is no TLS to protect "
                     "the token beyond this machine");
    }
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    // By default a second coordinator would share the port without a word.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddListeningPort(listen, grpc::InsecureServerCredentials(), &port);
    builder.RegisterService(&jobs_).RegisterService(&workers_);
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) return Failure("cannot listen on ", listen);
    address_ = absl::StrCat(host, ":", port);
    return absl::OkStatus();
  }

  const std::string& address() const override { return address_; }

 private:
  JobService jobs_;
  WorkerService workers_;
  std::unique_ptr<grpc::Server> server_;
  std::string address_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(
    const std::string& listen, const std::string& token, Scheduler& scheduler,
    JobStore& store) {
  auto server = std::make_unique<GrpcServer>(token, scheduler, store);
  RETURN_IF_ERROR(server->Listen(listen));
  return server;
}

}  // namespace traind
