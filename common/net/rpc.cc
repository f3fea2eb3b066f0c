#include "common/net/rpc.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <openssl/crypto.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "common/base/errors.h"
#include "common/base/text.h"
#include "traind/v1/error_details.pb.h"

namespace traind {
namespace {

// gRPC's threads outlive main, and would race with OpenSSL's cleanup at the
// exit. Only the first use of OpenSSL can turn that off. In the worker a
// library comes first, but a rank ends with _Exit.
[[gnu::constructor]] void KeepOpenSslAtExit() {
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
}

void AddDetail(std::string_view type, const google::protobuf::Message& message,
               v1::RpcStatus& status) {
  v1::RpcStatus::Detail& detail = *status.add_details();
  detail.set_type_url(absl::StrCat("type.googleapis.com/google.rpc.", type));
  detail.set_value(message.SerializeAsString());
}

// All of a status travels as metadata, and gRPC drops calls with over 8 KiB of
// it.
constexpr size_t kMaxMessageBytes = 1000;
constexpr size_t kMaxBytesOfViolations = 2400;

std::string Shorten(std::string_view text, size_t bytes) {
  return Printable(Printable(text).substr(0, bytes));
}

// Gives a violation for each error that starts with a key.
v1::BadRequest ViolationsOf(const absl::Status& status) {
  const std::vector<std::string> errors = SplitErrors(status);
  const size_t share =
      std::min(kMaxMessageBytes, kMaxBytesOfViolations / errors.size());
  v1::BadRequest request;
  for (const std::string& whole : errors) {
    const std::string error = Shorten(whole, share);
    const std::string_view field = KeyOfError(error);
    if (field.empty()) continue;
    auto& violation = *request.add_field_violations();
    violation.set_field(field);
    violation.set_description(absl::StripLeadingAsciiWhitespace(
        std::string_view(error).substr(field.size() + 1)));
  }
  return request;
}

std::vector<std::string> ErrorsIn(const std::string& details) {
  std::vector<std::string> errors;
  v1::RpcStatus rich;
  if (!rich.ParseFromString(details)) return errors;
  for (const v1::RpcStatus::Detail& detail : rich.details()) {
    v1::BadRequest request;
    if (!detail.type_url().ends_with(".BadRequest") ||
        !request.ParseFromString(detail.value()))
      continue;
    for (const auto& violation : request.field_violations())
      errors.push_back(violation.field() + ": " + violation.description());
  }
  return errors;
}

}  // namespace

std::shared_ptr<grpc::Channel> OpenChannel(const Endpoint& endpoint) {
  grpc::ChannelArguments arguments;
  // `http_proxy` is set for downloads; a token must not travel through it.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetMaxReceiveMessageSize(-1);
  // By default, a channel would take up to two minutes to notice a restart.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // A watch must notice a connection that has died without a word.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  if (!endpoint.server_name.empty()) {
    arguments.SetSslTargetNameOverride(endpoint.server_name);
  }
  return grpc::CreateCustomChannel(
      endpoint.address,
      endpoint.ca_certificate.empty()
          ? grpc::InsecureChannelCredentials()
          : grpc::SslCredentials({.pem_root_certs = endpoint.ca_certificate}),
      arguments);
}

bool IsUnreachable(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status) ||
         absl::IsCancelled(status);
}

void Authorize(grpc::ClientContext& context, std::string_view token) {
  context.AddMetadata(kAuthorizationKey, absl::StrCat(kBearerPrefix, token));
}

absl::Status FromGrpc(const grpc::Status& status) {
  const auto code = static_cast<absl::StatusCode>(status.error_code());
  if (std::vector<std::string> errors = ErrorsIn(status.error_details());
      errors.size() > 1)
    return JoinErrors(std::move(errors), code);
  return {code, status.error_message().empty() ? absl::StatusCodeToString(code)
                                               : status.error_message()};
}

grpc::Status ToGrpc(const absl::Status& status) {
  if (status.ok()) return grpc::Status::OK;
  const std::string message = Shorten(status.message(), kMaxMessageBytes);
  v1::RpcStatus rich;
  rich.set_code(status.raw_code());
  rich.set_message(message);
  const v1::BadRequest request = ViolationsOf(status);
  const bool denied = absl::IsPermissionDenied(status);
  v1::ErrorInfo info;
  info.set_domain("traind");
  info.set_reason(absl::StatusCodeToString(status.code()));
  if (!request.field_violations().empty() &&
      (denied || absl::IsInvalidArgument(status))) {
    info.set_reason(denied ? "PATH_NOT_ALLOWED" : "INVALID_FIELD");
    AddDetail("BadRequest", request, rich);
  }
  AddDetail("ErrorInfo", info, rich);
  return {static_cast<grpc::StatusCode>(status.code()), message,
          rich.SerializeAsString()};
}

}  // namespace traind
