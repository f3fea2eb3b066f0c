// Channels, credentials and statuses for gRPC.
#ifndef COMMON_RPC_H_
#define COMMON_RPC_H_

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/support/status.h>

#include <memory>
#include <string>
#include <string_view>

#include "common/status.h"

namespace traind {

inline constexpr char kAuthorizationKey[] = "authorization";
inline constexpr std::string_view kBearerPrefix = "Bearer ";

std::shared_ptr<grpc::Channel> OpenChannel(const std::string& address);
void Authorize(grpc::ClientContext& context, std::string_view token);

absl::Status FromGrpc(const grpc::Status& status);
grpc::Status ToGrpc(const absl::Status& status);

}  // namespace traind

#endif  // COMMON_RPC_H_
