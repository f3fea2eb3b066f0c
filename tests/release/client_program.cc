// A user's program, written against client/client.h as commit 75bd84b released
// it. It uses every name that the header had, so it stops compiling or linking
// if one of them changes. Add to this file, but never adapt it. It is not run,
// because the system tests cover what the calls do.

#include <cstdint>
#include <iostream>
#include <string>
#include <vector>

#include "client/client.h"

namespace {

using traind::Client;
namespace v1 = traind::v1;

template <typename Result>
void Use(const Result& result) {
  std::cout << result.ok() << "\n";
}

void UseJobs(const Client& client, const std::string& id) {
  using Job = absl::StatusOr<v1::Job>;
  const Client::OnEvent on_event = [](const v1::JobEvent&) {};
  Use<absl::StatusOr<v1::GetServerResponse>>(client.GetServer());
  Use<Job>(client.Submit(v1::SubmitJobRequest()));
  Use<Job>(client.Submit(v1::JobSpec()));
  Use<Job>(client.Submit(v1::JobSpec(), "/output"));
  Use<Job>(client.Get(id));
  Use<absl::StatusOr<v1::ListJobsResponse>>(
      client.ListPage(v1::ListJobsRequest()));
  Use<absl::StatusOr<std::vector<v1::Job>>>(client.List());
  Use<Job>(client.Pause(id));
  Use<Job>(client.Resume(id));
  Use<Job>(client.Resume(id, 2));
  Use<Job>(client.Watch(v1::WatchJobRequest(), on_event));
  Use<Job>(client.Watch(id, on_event));
  Use<Job>(client.Wait(id));
  Use<Job>(client.Wait(id, true));
  Use<absl::Status>(client.ReadMetrics(id, 0, [](const v1::StepMetrics&) {}));
  Use<absl::Status>(
      client.ReadLogs(v1::ReadLogsRequest(), true, [](const v1::LogChunk&) {}));
  Use<Job>(client.Cancel(id));
  Use<absl::Status>(client.Delete(id));
}

void UseFilesAndUsers(const Client& client, const traind::Path& folder) {
  const std::vector<Client::LocalFile> files = {
      {.name = "a.txt", .path = folder / "a.txt"}};
  Use<absl::StatusOr<std::string>>(
      client.Upload(files, [](const Client::LocalFile&, int64_t) {}));
  Use<absl::Status>(client.Download(v1::DownloadJobRequest(), folder));
  Use<absl::StatusOr<std::string>>(client.CreateUser("name"));
  Use<absl::StatusOr<v1::ListUsersResponse>>(client.ListUsers());
  Use<absl::Status>(client.DeleteUser("name"));
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const absl::StatusOr<traind::Endpoint> read = traind::ReadEndpoint(argv[1]);
  if (!read.ok()) return 1;
  const traind::Endpoint endpoint = {.address = read->address,
                                     .token = read->token,
                                     .ca_certificate = read->ca_certificate,
                                     .server_name = read->server_name,
                                     .page = read->page};
  const Client::Options options = {.retry_for = absl::Seconds(1),
                                   .on_lost = [](const absl::Status&) {}};
  UseJobs(Client(endpoint), argv[2]);
  UseFilesAndUsers(Client(endpoint, options), ".");
  return 0;
}
