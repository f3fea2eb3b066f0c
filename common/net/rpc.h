// Opens gRPC channels, attaches tokens to calls, and converts statuses.
#ifndef COMMON_NET_RPC_H_
#define COMMON_NET_RPC_H_

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/support/status.h>

#include <memory>
#include <string>
#include <string_view>

#include "common/base/status.h"
#include "common/net/endpoint.h"

namespace traind {

inline constexpr char kAuthorizationKey[] = "authorization";
inline constexpr std::string_view kBearerPrefix = "Bearer ";

std::shared_ptr<grpc::Channel> OpenChannel(const Endpoint& endpoint);
void Authorize(grpc::ClientContext& context, std::string_view token);

// Returns true if the call may not have reached the server, or its answer may
// not have reached the client.
bool IsUnreachable(const absl::Status& status);

absl::Status FromGrpc(const grpc::Status& status);
// Converts a status, and adds gRPC's standard error details. If a colon follows
// the first word of the message, that word is reported as the field at fault.
grpc::Status ToGrpc(const absl::Status& status);

}  // namespace traind

#endif  // COMMON_NET_RPC_H_
