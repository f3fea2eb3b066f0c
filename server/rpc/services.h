// Declares the gRPC handlers, which check a call's token and pass the call on.
// The proto files give their contracts.
#ifndef SERVER_RPC_SERVICES_H_
#define SERVER_RPC_SERVICES_H_

#include <grpcpp/impl/service_type.h>
#include <grpcpp/server_context.h>
#include <memory>
#include <string>
#include "common/net/rpc.h"
#include "server/scheduler/backend.h"

namespace traind {

std::unique_ptr<grpc::Service> MakeJobService(const Backend& backend);
std::unique_ptr<grpc::Service> MakeWorkerService(Scheduler& scheduler);

// Returns the call's bearer token, or an empty string if it has none.
inline std::string TokenOf(const grpc::ServerContext& context) {
  const auto found = context.client_metadata().find(kAuthorizationKey);
  if (found == context.client_metadata().end()) return "";
  const std::string value(found->second.begin(), found->second.end());
  return value.starts_with(kBearerPrefix) ? value.substr(kBearerPrefix.size())
                                          : "";
}

template <typename Message>
absl::Status Assign(absl::StatusOr<Message> result, Message* target) {
  ASSIGN_OR_RETURN(*target, std::move(result));
  return absl::OkStatus();
}

}  // namespace traind

#endif  // SERVER_RPC_SERVICES_H_
