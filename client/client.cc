#include "client/client.h"

#include <chrono>

#include "common/job_state.h"
#include "common/rpc.h"
#include "common/text.h"
#include "traind/v1/job_service.grpc.pb.h"

namespace traind {

using Stub = v1::JobService::Stub;

class Client::Connection {
 public:
  explicit Connection(const Endpoint& endpoint)
      : endpoint_(endpoint), stub_(OpenChannel(endpoint.address)) {}

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(
      grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                   Response*),
      const Request& request) {
    grpc::ClientContext context;
    Authorize(context, endpoint_.token);
    context.set_deadline(std::chrono::system_clock::now() +
                         std::chrono::seconds(30));
    Response response;
    RETURN_IF_ERROR(Explain((stub_.*method)(&context, request, &response)));
    return response;
  }

  absl::Status Watch(const v1::WatchJobRequest& request,
                     const std::function<void(const v1::JobEvent&)>& on_event) {
    grpc::ClientContext context;
    Authorize(context, endpoint_.token);
    const auto reader = stub_.WatchJob(&context, request);
    v1::WatchJobResponse response;
    while (reader->Read(&response)) on_event(response.event());
    return Explain(reader->Finish());
  }

 private:
  absl::Status Explain(const grpc::Status& result) const {
    absl::Status status = FromGrpc(result);
    if (!absl::IsUnavailable(status) && !absl::IsDeadlineExceeded(status) &&
        !absl::IsCancelled(status)) {
      return status;
    }
    return absl::UnavailableError(
        absl::StrCat("cannot reach the coordinator at ", endpoint_.address,
                     ": ", status.message()));
  }

  const Endpoint endpoint_;
  Stub stub_;
};

Client::Client(const Endpoint& endpoint)
    : connection_(std::make_unique<Connection>(endpoint)) {}

Client::~Client() = default;

absl::StatusOr<v1::Job> Client::Submit(const v1::JobSpec& spec,
                                       const std::string& output_dir) const {
  if (Printable(output_dir) != output_dir) {
    return BadSpec(
        "the output folder's path must be valid UTF-8, without control "
        "characters");
  }
  v1::SubmitJobRequest request;
  *request.mutable_spec() = spec;
  request.set_output_dir(output_dir);
  request.set_request_id(RandomHex(16));
  ASSIGN_OR_RETURN(const auto reply,
                   connection_->Call(&Stub::SubmitJob, request));
  return reply.job();
}

absl::StatusOr<v1::Job> Client::Get(const std::string& id) const {
  v1::GetJobRequest request;
  request.set_id(id);
  ASSIGN_OR_RETURN(const auto reply, connection_->Call(&Stub::GetJob, request));
  return reply.job();
}

absl::StatusOr<std::vector<v1::Job>> Client::List() const {
  std::vector<v1::Job> jobs;
  v1::ListJobsRequest request;
  do {
    ASSIGN_OR_RETURN(const auto page,
                     connection_->Call(&Stub::ListJobs, request));
    jobs.insert(jobs.end(), page.jobs().begin(), page.jobs().end());
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  return jobs;
}

absl::StatusOr<v1::Job> Client::Cancel(const std::string& id) const {
  v1::CancelJobRequest request;
  request.set_id(id);
  ASSIGN_OR_RETURN(const auto reply,
                   connection_->Call(&Stub::CancelJob, request));
  return reply.job();
}

absl::StatusOr<v1::Job> Client::Watch(
    const std::string& id,
    const std::function<void(const v1::JobEvent&)>& on_event) const {
  v1::WatchJobRequest request;
  request.set_id(id);
  v1::Job job;
  const absl::Status status =
      connection_->Watch(request, [&](const v1::JobEvent& event) {
        if (event.has_job()) job = event.job();
        on_event(event);
      });
  if (!IsFinal(job.state())) RETURN_IF_ERROR(status);
  return job;
}

}  // namespace traind
