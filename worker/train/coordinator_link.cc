#include "worker/train/coordinator_link.h"

#include <iostream>
#include <utility>

#include "common/rpc.h"
#include "common/text.h"
#include "traind/v1/worker_service.grpc.pb.h"

namespace traind {
namespace {

v1::FailureCause CauseOf(const absl::Status& status) {
  if (absl::IsInvalidArgument(status)) return v1::FAILURE_CAUSE_SPEC;
  return absl::IsAborted(status) ? v1::FAILURE_CAUSE_PEER
                                 : v1::FAILURE_CAUSE_RUN;
}

}  // namespace

struct CoordinatorLink::Stub {
  explicit Stub(const std::string& address) : service(OpenChannel(address)) {}
  v1::WorkerService::Stub service;
};

CoordinatorLink::CoordinatorLink(const Endpoint& endpoint, int rank)
    : stub_(std::make_unique<Stub>(endpoint.address)),
      token_(endpoint.token),
      rank_(rank),
      sender_([this](const std::stop_token& stop) { SendUntilStopped(stop); }) {
}

CoordinatorLink::~CoordinatorLink() = default;

absl::StatusOr<v1::RegisterResponse> CoordinatorLink::Register(
    const std::string& store_address) {
  v1::RegisterRequest request;
  request.set_rank(rank_);
  request.set_store_address(store_address);
  grpc::ClientContext context;
  Authorize(context, token_);
  v1::RegisterResponse response;
  RETURN_IF_ERROR(
      FromGrpc(stub_->service.Register(&context, request, &response)));
  return response;
}

void CoordinatorLink::Report(v1::JobEvent event) {
  if (event.has_log()) {
    event.set_log(Printable(event.log()));
    std::cerr << event.log() + "\n";
  }
  const std::lock_guard lock(mutex_);
  *queue_.add_events() = std::move(event);
  queued_.notify_one();
}

absl::Status CoordinatorLink::Finish(
    const absl::StatusOr<v1::Summary>& outcome) {
  sender_.request_stop();
  sender_.join();
  if (!outcome.ok()) {
    queue_.mutable_failure()->set_cause(CauseOf(outcome.status()));
    queue_.mutable_failure()->set_message(
        Printable(outcome.status().message()));
  } else if (rank_ == 0) {
    *queue_.mutable_summary() = *outcome;
  }
  return Send(queue_);
}

void CoordinatorLink::SendUntilStopped(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (queued_.wait(lock, stop, [&] { return !queue_.events().empty(); })) {
    v1::ReportRequest request = std::exchange(queue_, {});
    lock.unlock();
    if (const absl::Status status = Send(request); !status.ok()) {
      std::cerr << absl::StrCat("A report was lost: ", status.message(), "\n");
    }
    lock.lock();
  }
}

absl::Status CoordinatorLink::Send(v1::ReportRequest& request) {
  request.set_rank(rank_);
  grpc::ClientContext context;
  Authorize(context, token_);
  v1::ReportResponse response;
  return FromGrpc(stub_->service.Report(&context, request, &response));
}

}  // namespace traind
