#include "client/commands.h"

#include <iostream>
#include <memory>
#include "absl/strings/str_join.h"
#include "client/display.h"
#include "client/job_names.h"
#include "client/job_reader.h"
#include "client/remote_files.h"
#include "common/base/escape.h"
#include "common/base/proto_json.h"
#include "common/base/text.h"
#include "common/fs/folders.h"

namespace traind {

absl::Status ResultOf(const v1::Job& job) {
  if (job.state() == v1::Job::SUCCEEDED) return absl::OkStatus();
  if (job.state() == v1::Job::CANCELLED)
    return Failure("the job was cancelled");
  return job.failure_cause() == v1::FAILURE_CAUSE_SPEC ? BadSpec(job.message())
                                                       : Failure(job.message());
}

absl::Status PrintDone(const Invocation& invocation, const std::string& key,
                       const std::string& value, std::string_view verb) {
  google::protobuf::Struct result;
  (*result.mutable_fields())[key].set_string_value(Printable(value));
  std::cout << (invocation.json ? ToJson(result)
                                : EscapeLine(absl::StrCat(verb, " ", value)))
            << "\n";
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Client>> Connect(const Invocation& invocation) {
  if (invocation.config.empty()) {
    return BadSpec(
        "no coordinator is configured; give its client.yaml with --config or "
        "TRAIND_CONFIG, or use `trainctl run`, which needs none");
  }
  ASSIGN_OR_RETURN(const Endpoint endpoint, ReadEndpoint(invocation.config));
  Client::Options options;
  if (!absl::ParseDuration(invocation.retry_for, &options.retry_for)) {
    return BadSpec("--retry-for: expected a time such as 30s or 10m");
  }
  options.on_lost = [limit = invocation.retry_for](const absl::Status&) {
    std::cerr << "The coordinator is out of reach; trying again for " + limit +
                     "\n";
  };
  return std::make_unique<Client>(endpoint, std::move(options));
}

absl::StatusOr<v1::Job> ShowProgress(const Client& client,
                                     const std::string& id, bool until_paused) {
  ProgressDisplay display = StandardErrorDisplay();
  v1::WatchJobRequest request;
  request.set_id(id);
  request.set_until_paused(until_paused);
  return client.Watch(request,
                      [&](const v1::JobEvent& event) { display.Show(event); });
}

absl::Status PrintResult(const v1::Job& job, bool json) {
  if (json) {
    std::cout << ToJson(job) << "\n";
  } else if (job.has_summary()) {
    std::cout << FormatSummary(job);
  }
  return ResultOf(job);
}

absl::Status ListCommand(const Invocation& invocation, const Client& client) {
  ASSIGN_OR_RETURN(const std::vector<v1::Job> jobs,
                   SelectJobs(client, invocation.name, invocation.tag));
  if (invocation.json) {
    const auto as_json = [](std::string* out, const v1::Job& job) {
      *out += ToJson(job);
    };
    std::cout << R"({"jobs":[)" << absl::StrJoin(jobs, ",", as_json) << "]}\n";
  } else {
    std::cout << FormatJobs(jobs);
  }
  return absl::OkStatus();
}

absl::Status WatchCommand(const Invocation& invocation, const Client& client) {
  ASSIGN_OR_RETURN(const v1::Job named, FindJob(client, invocation.job));
  if (!invocation.json) {
    ASSIGN_OR_RETURN(const v1::Job job, ShowProgress(client, named.id(),
                                                     /*until_paused=*/false));
    return PrintResult(job, /*json=*/false);
  }
  const auto print = [](const v1::JobEvent& event) {
    std::cout << ToJson(event) << "\n" << std::flush;
  };
  ASSIGN_OR_RETURN(const v1::Job job, client.Watch(named.id(), print));
  return ResultOf(job);
}

absl::Status LogsCommand(const Invocation& invocation) {
  v1::ReadLogsRequest request;
  if (invocation.attempt) request.set_attempt(*invocation.attempt);
  if (invocation.rank) request.set_rank(*invocation.rank);
  const bool one_log = invocation.attempt && invocation.rank;
  bool found = !invocation.attempt && !invocation.rank;
  RETURN_IF_ERROR(
      JobReader(invocation)
          .ReadLogs(invocation.job, request, invocation.follow,
                    [&](const v1::LogChunk& chunk) {
                      found = true;
                      std::cout << (invocation.json
                                        ? ToJson(chunk) + "\n"
                                        : FormatLog(chunk, /*label=*/!one_log))
                                << std::flush;
                    }));
  return found ? absl::OkStatus()
               : Failure("no such attempt or rank has written anything");
}

absl::Status DownloadCommand(const Invocation& invocation,
                             const Client& client) {
  ASSIGN_OR_RETURN(const v1::Job job, FindJob(client, invocation.job));
  if (!IsSafeRelativeName(job.id()))
    return Failure("the coordinator sent the bad job id '", job.id(), "'");
  const Path folder = std::filesystem::absolute(
      invocation.output_dir.empty() ? job.id() : invocation.output_dir);
  RETURN_IF_ERROR(
      Mirror(folder).Fetch(client, job, invocation.with_checkpoints));
  return PrintDone(invocation, "output_dir", folder, "Downloaded to");
}

absl::Status AddUserCommand(const Invocation& invocation,
                            const Client& client) {
  const Path file = invocation.user_file.empty() ? invocation.user + ".yaml"
                                                 : invocation.user_file;
  if (Exists(file))
    return BadSpec(file.string(), " exists; choose another with --file");
  ASSIGN_OR_RETURN(Endpoint endpoint, ReadEndpoint(invocation.config));
  ASSIGN_OR_RETURN(endpoint.token, client.CreateUser(invocation.user));
  if (absl::Status written = WriteEndpoint(file, endpoint); !written.ok()) {
    // Nobody would have the token.
    client.DeleteUser(invocation.user).IgnoreError();
    return written;
  }
  return PrintDone(invocation, "file", file, "The user's --config is");
}

absl::Status ListUsersCommand(const Invocation& invocation,
                              const Client& client) {
  ASSIGN_OR_RETURN(const v1::ListUsersResponse users, client.ListUsers());
  std::cout << (invocation.json ? ToJson(users)
                                : Printable(absl::StrJoin(users.names(), "\n")))
            << "\n";
  return absl::OkStatus();
}

absl::Status RemoveUserCommand(const Invocation& invocation,
                               const Client& client) {
  RETURN_IF_ERROR(client.DeleteUser(invocation.user));
  return PrintDone(invocation, "name", invocation.user, "Removed user");
}

}  // namespace traind
