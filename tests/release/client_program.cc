// A user's program, written against client/client.h as commit 75bd84b released
// it. It uses every name that the header had, so it stops compiling or working
// if one of them changes. Add to this file, but never adapt it.
//
//   released_client CLIENT_YAML DATA_JSONL DOWNLOAD_FOLDER

#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <source_location>
#include <string>
#include <utility>
#include <vector>

#include "client/client.h"

namespace {

using traind::Client;
namespace v1 = traind::v1;
using Where = std::source_location;

void Check(const absl::Status& status, Where where = Where::current()) {
  if (status.ok()) return;
  std::cerr << "Line " << where.line() << ": " << status << "\n";
  std::exit(1);
}

void Expect(bool condition, Where where = Where::current()) {
  if (!condition) Check(absl::InternalError("the result is wrong"), where);
}

template <typename Value>
Value Take(absl::StatusOr<Value> result, Where where = Where::current()) {
  Check(result.status(), where);
  return *std::move(result);
}

// Uploads the data, and returns the spec of a tiny model that trains on it.
v1::JobSpec UploadAndDescribe(const Client& client, const traind::Path& data) {
  const std::vector<Client::LocalFile> files = {
      {.name = "data.jsonl", .path = data}};
  int64_t sent = 0;
  const std::string folder = Take(client.Upload(
      files, [&](const Client::LocalFile&, int64_t bytes) { sent += bytes; }));
  Expect(sent > 0);

  v1::JobSpec spec;
  auto& config = *spec.mutable_model()->mutable_config()->mutable_fields();
  config["model_type"].set_string_value("llama");
  config["hidden_size"].set_number_value(16);
  config["intermediate_size"].set_number_value(32);
  config["num_hidden_layers"].set_number_value(1);
  config["num_attention_heads"].set_number_value(2);
  spec.mutable_data()->set_max_seq_len(512);
  spec.mutable_data()->add_train()->set_path(folder + "/data.jsonl");
  spec.mutable_trainer()->set_batch_size(2);
  spec.mutable_trainer()->set_train_steps(3);
  spec.mutable_resources()->set_device("cpu");
  return spec;
}

void TrainAndRead(const Client& client, const v1::JobSpec& spec,
                  const traind::Path& folder) {
  v1::SubmitJobRequest submit;
  *submit.mutable_spec() = spec;
  const std::string id = Take(client.Submit(submit)).id();
  Expect(Take(client.Wait(id)).state() == v1::Job::SUCCEEDED);
  Expect(Take(client.Get(id)).summary().steps() == 3);
  Expect(Take(client.List()).at(0).id() == id);
  Expect(Take(client.ListPage(v1::ListJobsRequest())).jobs_size() == 1);

  int steps = 0;
  const Client::OnEvent count_steps = [&](const v1::JobEvent& event) {
    steps += event.has_metrics();
  };
  v1::WatchJobRequest watch;
  watch.set_id(id);
  Take(client.Watch(watch, count_steps));
  Take(client.Watch(id, count_steps));
  Check(client.ReadMetrics(id, 0, [&](const v1::StepMetrics&) { ++steps; }));
  Expect(steps == 9);

  v1::ReadLogsRequest logs;
  logs.set_id(id);
  std::string text;
  Check(client.ReadLogs(
      logs, true, [&](const v1::LogChunk& chunk) { text += chunk.text(); }));
  Expect(!text.empty());

  v1::DownloadJobRequest download;
  download.set_id(id);
  Check(client.Download(download, folder));
}

void PauseResumeAndCancel(const Client& client, v1::JobSpec spec) {
  Expect(absl::IsPermissionDenied(
      client.Submit(spec, "/not/a/data/root").status()));
  spec.mutable_trainer()->set_train_steps(1000000);
  const std::string id = Take(client.Submit(spec)).id();
  Take(client.Pause(id));
  Expect(Take(client.Wait(id, true)).state() == v1::Job::PAUSED);
  Take(client.Resume(id));
  Expect(Take(client.Resume(id, 2)).spec().resources().ranks() == 2);
  Take(client.Cancel(id));
  Expect(Take(client.Wait(id)).state() == v1::Job::CANCELLED);
  Check(client.Delete(id));
  Expect(absl::IsNotFound(client.Get(id).status()));
}

void ManageUsers(const Client& client) {
  Expect(Take(client.GetServer()).user() == "admin");
  Expect(!Take(client.CreateUser("name")).empty());
  Expect(Take(client.ListUsers()).names_size() == 2);
  Check(client.DeleteUser("name"));
}

}  // namespace

int main(int argc, char** argv) {
  Expect(argc == 4);
  const traind::Endpoint read = Take(traind::ReadEndpoint(argv[1]));
  const traind::Endpoint endpoint = {.address = read.address,
                                     .token = read.token,
                                     .ca_certificate = read.ca_certificate,
                                     .server_name = read.server_name,
                                     .page = read.page};
  const Client client(endpoint);
  const v1::JobSpec spec = UploadAndDescribe(client, argv[2]);
  TrainAndRead(client, spec, argv[3]);
  PauseResumeAndCancel(client, spec);
  const Client::Options options = {.retry_for = absl::Seconds(1),
                                   .on_lost = [](const absl::Status&) {}};
  ManageUsers(Client(endpoint, options));
  return 0;
}
