#include "client/client.h"

#include <algorithm>
#include <utility>
#include "client/connection.h"
#include "common/base/text.h"

namespace traind {
namespace {

using Stub = Connection::Stub;

template <typename Request>
Request About(const std::string& id) {
  Request request;
  request.set_id(id);
  return request;
}

template <typename Response>
absl::StatusOr<v1::Job> JobOf(const absl::StatusOr<Response>& response) {
  RETURN_IF_ERROR(response.status());
  return response->job();
}

void Advance(v1::LogChunk chunk, v1::ReadLogsRequest& request) {
  chunk.clear_text();
  for (v1::LogChunk& place : *request.mutable_after()) {
    if (place.attempt() != chunk.attempt() || place.rank() != chunk.rank())
      continue;
    place = chunk;
    return;
  }
  *request.add_after() = chunk;
}

}  // namespace

Client::Client(const Endpoint& endpoint, Options options)
    : connection_(std::make_unique<Connection>(endpoint, std::move(options))) {}

Client::~Client() = default;

absl::StatusOr<v1::GetServerResponse> Client::GetServer() const {
  return connection_->Call(&Stub::GetServer, v1::GetServerRequest());
}

absl::StatusOr<v1::Job> Client::Submit(v1::SubmitJobRequest request) const {
  if (!IsOneLine(request.output_dir())) {
    return BadSpec(
        "the output folder's path must be valid UTF-8, without control "
        "characters");
  }
  if (request.request_id().empty()) request.set_request_id(RandomHex(16));
  return JobOf(connection_->Call(&Stub::SubmitJob, request));
}

absl::StatusOr<v1::Job> Client::Submit(const v1::JobSpec& spec,
                                       const std::string& output_dir) const {
  v1::SubmitJobRequest request;
  *request.mutable_spec() = spec;
  request.set_output_dir(output_dir);
  return Submit(std::move(request));
}

absl::StatusOr<v1::Job> Client::Get(const std::string& id) const {
  return JobOf(GetWithGivenSpec(id));
}

absl::StatusOr<v1::GetJobResponse> Client::GetWithGivenSpec(
    const std::string& id) const {
  return connection_->Call(&Stub::GetJob, About<v1::GetJobRequest>(id));
}

absl::StatusOr<v1::ListJobsResponse> Client::ListPage(
    const v1::ListJobsRequest& request) const {
  return connection_->Call(&Stub::ListJobs, request);
}

absl::StatusOr<std::vector<v1::Job>> Client::List() const {
  std::vector<v1::Job> jobs;
  v1::ListJobsRequest request;
  do {
    ASSIGN_OR_RETURN(const auto page, ListPage(request));
    jobs.insert(jobs.end(), page.jobs().begin(), page.jobs().end());
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  return jobs;
}

absl::StatusOr<v1::Job> Client::Cancel(const std::string& id) const {
  return JobOf(
      connection_->Call(&Stub::CancelJob, About<v1::CancelJobRequest>(id)));
}

absl::StatusOr<v1::Job> Client::Pause(const std::string& id) const {
  return JobOf(
      connection_->Call(&Stub::PauseJob, About<v1::PauseJobRequest>(id)));
}

absl::StatusOr<v1::Job> Client::Resume(const std::string& id, int ranks) const {
  auto request = About<v1::ResumeJobRequest>(id);
  request.set_ranks(ranks);
  return ResumeAs(request);
}

absl::StatusOr<v1::Job> Client::ResumeAs(
    const v1::ResumeJobRequest& request) const {
  return JobOf(connection_->Call(&Stub::ResumeJob, request));
}

absl::Status Client::Delete(const std::string& id) const {
  return connection_->Call(&Stub::DeleteJob, About<v1::DeleteJobRequest>(id))
      .status();
}

absl::StatusOr<v1::Job> Client::Watch(v1::WatchJobRequest request,
                                      const OnEvent& on_event) const {
  while (true) {
    // It waits for a coordinator that is away.
    ASSIGN_OR_RETURN(v1::Job job, Get(request.id()));
    absl::Status ended;
    RETURN_IF_ERROR(
        connection_->Retry([&](Stub& stub, grpc::ClientContext& context) {
          const auto reader = stub.WatchJob(&context, request);
          for (v1::WatchJobResponse response; reader->Read(&response);) {
            if (response.event().has_job()) job = response.event().job();
            request.set_after_sequence(response.event().sequence());
            on_event(response.event());
          }
          ended = FromGrpc(reader->Finish());
          return IsUnreachable(ended) ? absl::OkStatus() : ended;
        }));
    if (ended.ok()) return job;
  }
}

absl::StatusOr<v1::Job> Client::Watch(const std::string& id,
                                      const OnEvent& on_event) const {
  return Watch(About<v1::WatchJobRequest>(id), on_event);
}

absl::StatusOr<v1::Job> Client::Wait(const std::string& id,
                                     bool until_paused) const {
  ASSIGN_OR_RETURN(const v1::Job job, Get(id));
  auto request = About<v1::WatchJobRequest>(id);
  request.set_after_sequence(job.sequence());
  request.set_until_paused(until_paused);
  return Watch(request, [](const v1::JobEvent&) {});
}

absl::Status Client::ReadMetrics(
    const std::string& id, int max_points,
    const std::function<void(const v1::StepMetrics&)>& on_step) const {
  auto request = About<v1::ListMetricsRequest>(id);
  request.set_max_points(max_points);
  do {
    ASSIGN_OR_RETURN(const auto page,
                     connection_->Call(&Stub::ListMetrics, request));
    std::ranges::for_each(page.metrics(), on_step);
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  return absl::OkStatus();
}

absl::Status Client::ReadLogs(
    v1::ReadLogsRequest request, bool follow,
    const std::function<void(const v1::LogChunk&)>& on_chunk) const {
  while (true) {
    ASSIGN_OR_RETURN(const auto reply,
                     connection_->Call(&Stub::ReadLogs, request));
    for (const v1::LogChunk& chunk : reply.chunks()) {
      on_chunk(chunk);
      Advance(chunk, request);
    }
    if (!reply.chunks().empty()) continue;
    if (!follow || reply.final()) return absl::OkStatus();
    absl::SleepFor(absl::Milliseconds(250));
  }
}

absl::StatusOr<std::string> Client::CreateUser(const std::string& name) const {
  v1::CreateUserRequest request;
  request.set_name(name);
  ASSIGN_OR_RETURN(const auto reply,
                   connection_->Call(&Stub::CreateUser, request));
  return reply.token();
}

absl::StatusOr<v1::ListUsersResponse> Client::ListUsers() const {
  return connection_->Call(&Stub::ListUsers, v1::ListUsersRequest());
}

absl::Status Client::DeleteUser(const std::string& name) const {
  v1::DeleteUserRequest request;
  request.set_name(name);
  return connection_->Call(&Stub::DeleteUser, request).status();
}

}  // namespace traind
