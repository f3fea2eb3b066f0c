#include "common/rpc.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

namespace traind {

std::shared_ptr<grpc::Channel> OpenChannel(const std::string& address) {
  grpc::ChannelArguments arguments;
  // `http_proxy` is set for downloads; a token must not travel through it.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetMaxReceiveMessageSize(-1);
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(),
                                   arguments);
}

void Authorize(grpc::ClientContext& context, std::string_view token) {
  context.AddMetadata(kAuthorizationKey, absl::StrCat(kBearerPrefix, token));
}

absl::Status FromGrpc(const grpc::Status& status) {
  const auto code = static_cast<absl::StatusCode>(status.error_code());
  return {code, status.error_message().empty() ? absl::StatusCodeToString(code)
                                               : status.error_message()};
}

grpc::Status ToGrpc(const absl::Status& status) {
  // A message travels as metadata, and gRPC drops calls with over 8 KiB of it.
  constexpr size_t kMaxMessageBytes = 2000;
  return {static_cast<grpc::StatusCode>(status.code()),
          std::string(status.message().substr(0, kMaxMessageBytes))};
}

}  // namespace traind
