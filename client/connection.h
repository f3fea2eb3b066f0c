#ifndef CLIENT_CONNECTION_H_
#define CLIENT_CONNECTION_H_

#include <atomic>
#include <chrono>
#include <memory>
#include <utility>
#include "absl/functional/function_ref.h"
#include "absl/time/clock.h"
#include "client/client.h"
#include "common/net/rpc.h"
#include "traind/v1/job_service.grpc.pb.h"

namespace traind {

// Holds a Client's channel, and retries its calls.
class Connection {
 public:
  using Stub = v1::JobService::Stub;

  Connection(const Endpoint& endpoint, Client::Options options)
      : endpoint_(endpoint),
        options_(std::move(options)),
        stub_(OpenChannel(endpoint)) {}

  // Repeats `call`, with a new context, while the coordinator is out of reach.
  absl::Status Retry(
      absl::FunctionRef<absl::Status(Stub&, grpc::ClientContext&)> call) {
    constexpr absl::Duration kPause = absl::Milliseconds(100);
    // Only the pauses and calls that timed out count as waiting, because a
    // stream may have run for days before it broke.
    for (absl::Duration waited;; waited += kPause) {
      grpc::ClientContext context;
      Authorize(context, endpoint_.token);
      const absl::Time start = absl::Now();
      absl::Status status = call(stub_, context);
      if (!IsUnreachable(status)) {
        has_answered_ = true;
        return status;
      }
      if (absl::IsDeadlineExceeded(status)) waited += absl::Now() - start;
      status = absl::UnavailableError(
          absl::StrCat("cannot reach the coordinator at ", endpoint_.address,
                       ": ", status.message()));
      if (!has_answered_ || waited >= options_.retry_for) return status;
      if (waited == absl::ZeroDuration() && options_.on_lost)
        options_.on_lost(status);
      absl::SleepFor(kPause);
    }
  }

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(
      grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                   Response*),
      const Request& request) {
    Response response;
    RETURN_IF_ERROR(Retry([&](Stub& stub, grpc::ClientContext& context) {
      context.set_deadline(std::chrono::system_clock::now() +
                           std::chrono::seconds(30));
      return FromGrpc((stub.*method)(&context, request, &response));
    }));
    return response;
  }

 private:
  const Endpoint endpoint_;
  const Client::Options options_;
  Stub stub_;
  std::atomic<bool> has_answered_ = false;
};

}  // namespace traind

#endif  // CLIENT_CONNECTION_H_
