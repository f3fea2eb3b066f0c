// Channels, credentials and statuses for gRPC.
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

// Whether the call may not have reached the server, or its answer us.
bool IsUnreachable(const absl::Status& status);

absl::Status FromGrpc(const grpc::Status& status);
// With the standard error details. The field at fault is a message's first
// word, if a colon follows it.
grpc::Status ToGrpc(const absl::Status& status);

}  // namespace traind

#endif  // COMMON_NET_RPC_H_
