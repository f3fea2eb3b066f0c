#include "server/rpc/services.h"

#include <algorithm>
#include <chrono>
#include <vector>

#include "common/job_state.h"
#include "common/rpc.h"

namespace traind {
namespace {

constexpr int kDefaultPageSize = 100;
constexpr int kMaxPageSize = 500;

// How often an idle watch looks whether its client has left.
constexpr std::chrono::milliseconds kWatchPoll(200);

std::string TokenOf(const grpc::ServerContext& context) {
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

}  // namespace

grpc::Status JobService::IfAuthorized(
    const grpc::ServerContext& context,
    absl::FunctionRef<absl::Status()> handler) const {
  if (!TokensEqual(TokenOf(context), token_)) {
    return {grpc::StatusCode::UNAUTHENTICATED,
            "access denied: the token is missing or wrong"};
  }
  return ToGrpc(handler());
}

grpc::Status JobService::SubmitJob(grpc::ServerContext* context,
                                   const v1::SubmitJobRequest* request,
                                   v1::SubmitJobResponse* response) {
  return IfAuthorized(*context, [&] {
    return Assign(scheduler_.Submit(*request), response->mutable_job());
  });
}

grpc::Status JobService::GetJob(grpc::ServerContext* context,
                                const v1::GetJobRequest* request,
                                v1::GetJobResponse* response) {
  return IfAuthorized(*context, [&] {
    return Assign(store_.Get(request->id()), response->mutable_job());
  });
}

grpc::Status JobService::ListJobs(grpc::ServerContext* context,
                                  const v1::ListJobsRequest* request,
                                  v1::ListJobsResponse* response) {
  return IfAuthorized(*context, [&] {
    if (request->page_size() < 0) return BadSpec("page_size: is negative");
    const int size = request->page_size() == 0
                         ? kDefaultPageSize
                         : std::min(request->page_size(), kMaxPageSize);
    auto jobs = store_.List(request->page_token(), size + 1);
    if (absl::IsNotFound(jobs.status()))
      return BadSpec("page_token: is unknown");
    RETURN_IF_ERROR(jobs.status());
    if (std::ssize(*jobs) > size) {
      jobs->pop_back();
      response->set_next_page_token(jobs->back().id());
    }
    response->mutable_jobs()->Add(jobs->begin(), jobs->end());
    return absl::OkStatus();
  });
}

grpc::Status JobService::WatchJob(
    grpc::ServerContext* context, const v1::WatchJobRequest* request,
    grpc::ServerWriter<v1::WatchJobResponse>* writer) {
  return IfAuthorized(*context, [&]() -> absl::Status {
    int64_t sent = request->after_sequence();
    while (!context->IsCancelled()) {
      // Read before the events: a job that is final has all of its own.
      ASSIGN_OR_RETURN(const v1::Job job, store_.Get(request->id()));
      const bool over = IsFinal(job.state());
      ASSIGN_OR_RETURN(std::vector<v1::JobEvent> events,
                       store_.EventsAfter(job.id(), sent,
                                          over ? 0 * kWatchPoll : kWatchPoll));
      if (over && events.empty()) return absl::OkStatus();
      for (v1::JobEvent& event : events) {
        sent = event.sequence();
        v1::WatchJobResponse response;
        *response.mutable_event() = std::move(event);
        if (!writer->Write(response)) return absl::CancelledError();
      }
    }
    return absl::CancelledError();
  });
}

grpc::Status JobService::CancelJob(grpc::ServerContext* context,
                                   const v1::CancelJobRequest* request,
                                   v1::CancelJobResponse* response) {
  return IfAuthorized(*context, [&] {
    return Assign(scheduler_.Cancel(request->id()), response->mutable_job());
  });
}

grpc::Status WorkerService::Register(grpc::ServerContext* context,
                                     const v1::RegisterRequest* request,
                                     v1::RegisterResponse* response) {
  return ToGrpc(
      Assign(scheduler_.Register(TokenOf(*context), *request), response));
}

grpc::Status WorkerService::Report(grpc::ServerContext* context,
                                   const v1::ReportRequest* request,
                                   v1::ReportResponse* /*response*/) {
  return ToGrpc(scheduler_.Report(TokenOf(*context), *request));
}

}  // namespace traind
