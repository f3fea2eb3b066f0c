// `trainctl run` and `trainctl submit`.

#include <algorithm>
#include <atomic>
#include <future>
#include <iostream>
#include <memory>
#include <set>
#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "client/commands.h"
#include "client/input_check.h"
#include "client/local_coordinator.h"
#include "client/remote_files.h"
#include "client/spec_jobs.h"
#include "common/base/proto_json.h"
#include "common/base/text.h"
#include "common/spec/load.h"
#include "common/spec/location.h"
#include "common/spec/resolved_spec.h"
#include "common/spec/spec.h"
#include "common/system/hardware.h"
#include "common/system/interrupts.h"

namespace traind {
namespace {

struct Submission {
  v1::SubmitJobRequest request;
  std::set<std::string> server_keys;
  // The output folder was written as server:PATH.
  bool output_on_server = false;
};

absl::StatusOr<Submission> Prepare(const Invocation& invocation) {
  Submission submission;
  v1::SubmitJobRequest& request = submission.request;
  ASSIGN_OR_RETURN(SpecFile file,
                   LoadSpecFile(invocation.spec, invocation.overrides));
  submission.server_keys = std::move(file.server_keys);
  // The defaults of a job that goes on are those of its checkpoint.
  *request.mutable_spec() = invocation.allow_changes ? file.given : file.spec;
  *request.mutable_given_spec() = std::move(file.given);
  request.set_allow_changes(invocation.allow_changes);
  RETURN_IF_ERROR(ResolveJobNames(invocation, *request.mutable_spec()));
  request.set_request_id(invocation.request_id);
  request.set_validate_only(invocation.validate_only);
  request.set_start_over(invocation.start_over);
  const Location folder = Location::Parse(invocation.output_dir);
  submission.output_on_server = folder.is_server_path();
  if (folder.is_server_path()) {
    request.set_output_dir(folder.name());
  } else if (!folder.text().empty()) {
    request.set_output_dir(std::filesystem::absolute(folder.text()).string());
  }
  return submission;
}

// At the first interrupt, a job that has been submitted is paused. At any other
// time, or at the second, the command ends at once.
class Interruptible {
 public:
  Interruptible(const Client& client, std::function<void()> clean_up)
      : client_(client),
        watcher_([this] { return React(); }, std::move(clean_up)) {}

  absl::StatusOr<v1::Job> SubmitAndWatch(
      const v1::SubmitJobRequest& request,
      absl::FunctionRef<absl::Status(const v1::Job&)> on_accepted) {
    under_way_ = true;
    absl::StatusOr<v1::Job> job = client_.Submit(request);
    submitted_.set_value(job.ok() ? job->id() : "");
    RETURN_IF_ERROR(job.status());
    RETURN_IF_ERROR(on_accepted(*job));
    job = ShowProgress(client_, job->id(), /*until_paused=*/true);
    under_way_ = false;
    return job;
  }

 private:
  bool React() {
    if (!under_way_) return false;
    std::cerr << "\nSaving a checkpoint; interrupt again to leave at once\n";
    const std::string id = submitted_.get_future().get();
    // The watch will report a lost coordinator, or a job that ended first.
    if (!id.empty()) client_.Pause(id).IgnoreError();
    return true;
  }

  const Client& client_;
  std::atomic<bool> under_way_ = false;
  std::promise<std::string> submitted_;
  InterruptWatcher watcher_;
};

absl::Status Conclude(const v1::Job& job, std::string_view how_to_resume,
                      bool json) {
  if (job.state() != v1::Job::PAUSED) return PrintResult(job, json);
  if (json) std::cout << ToJson(job) << "\n";
  return Failure("the job was interrupted; ",
                 job.message().empty() ? "it can go on" : job.message(),
                 " if you ", how_to_resume);
}

absl::Status RunPrivately(v1::SubmitJobRequest request, bool json) {
  v1::JobSpec spec = request.spec();
  RETURN_IF_ERROR(RefuseJobNames(spec));
  RETURN_IF_ERROR(CompleteSpec(spec));
  ASSIGN_OR_RETURN(const ResolvedSpec resolved,
                   ResolvedSpec::ForMachine(spec, CountGpus()));
  if (request.output_dir().empty())
    request.set_output_dir(
        std::filesystem::absolute(
            DefaultOutputDir(spec.name(),
                             absl::FormatTime("%Y%m%d-%H%M%S", absl::Now(),
                                              absl::LocalTimeZone())))
            .string());
  ASSIGN_OR_RETURN(const Path binary, SiblingBinary("traind"));
  ASSIGN_OR_RETURN(std::unique_ptr<TemporaryFolder> state,
                   TemporaryFolder::Create());
  ASSIGN_OR_RETURN(const auto coordinator,
                   LocalCoordinator::Start(binary, state->path(),
                                           {"--private", "--slots",
                                            absl::StrCat(resolved.ranks())}));
  const Client client(coordinator->endpoint(),
                      {.retry_for = absl::ZeroDuration()});
  Interruptible run(client, [&state] { state.reset(); });
  ASSIGN_OR_RETURN(const v1::Job job,
                   run.SubmitAndWatch(request, [](const v1::Job&) {
                     return absl::OkStatus();
                   }));
  return Conclude(
      job,
      request.allow_changes()
          ? "run `trainctl resume " + request.output_dir() + "`"
          : "run it again with --output-dir " + request.output_dir(),
      json);
}

absl::Status RunOnServer(const Client& client, Submission submission,
                         bool json) {
  Interruptible run(client, [] {});
  v1::SubmitJobRequest& request = submission.request;
  ASSIGN_OR_RETURN(const v1::GetServerResponse server, client.GetServer());
  const std::string folder = request.output_dir();
  std::optional<Mirror> mirror;
  if (!folder.empty() && !submission.output_on_server &&
      !IsShared(server, folder)) {
    ASSIGN_OR_RETURN(*request.mutable_output_dir(),
                     mirror.emplace(folder).FolderToResume(client));
  }
  RETURN_IF_ERROR(UploadInputs(client, server, submission.server_keys,
                               *request.mutable_spec()));
  const auto on_accepted = [&](const v1::Job& job) {
    std::cerr << Printable("Submitted job " + job.id()) << "\n";
    return mirror ? mirror->SetOrigin(job.output_dir()) : absl::OkStatus();
  };
  ASSIGN_OR_RETURN(v1::Job job, run.SubmitAndWatch(request, on_accepted));
  if (mirror && job.state() == v1::Job::SUCCEEDED) {
    RETURN_IF_ERROR(mirror->Fetch(client, job, /*with_checkpoints=*/false));
    job.set_output_dir(folder);
  }
  const std::string how_to_resume = "run `trainctl resume " + job.id() + "`";
  return Conclude(job, how_to_resume, json);
}

}  // namespace

std::string DefaultOutputDir(std::string name, std::string_view suffix) {
  std::ranges::replace_if(
      name, [](char c) { return !absl::ascii_isalnum(c) && c != '_'; }, '-');
  return absl::StrCat("runs/", name, "-", suffix);
}

absl::Status RunCommand(const Invocation& invocation) {
  ASSIGN_OR_RETURN(Submission submission, Prepare(invocation));
  HoldInterrupts();
  if (invocation.config.empty())
    return RunPrivately(std::move(submission.request), invocation.json);
  ASSIGN_OR_RETURN(const std::unique_ptr<Client> client, Connect(invocation));
  return RunOnServer(*client, std::move(submission), invocation.json);
}

absl::StatusOr<std::vector<std::string>> LocateJobs(
    const Invocation& invocation) {
  std::vector<std::string> overrides;
  if (invocation.config.empty() || invocation.spec.empty()) return overrides;
  ASSIGN_OR_RETURN(v1::JobSpec spec,
                   LoadSpec(invocation.spec, invocation.overrides));
  RETURN_IF_ERROR(ResolveJobNames(invocation, spec));
  for (const SpecPath& named : JobsNamedIn(spec)) {
    ASSIGN_OR_RETURN(const std::unique_ptr<Client> client, Connect(invocation));
    ASSIGN_OR_RETURN(
        const v1::Job job,
        Annotate(client->Get(Location::Parse(*named.value).name()), named.key));
    overrides.push_back(absl::StrCat(
        named.key, "='", absl::StrReplaceAll(job.output_dir(), {{"'", "''"}}),
        "'"));
  }
  return overrides;
}

absl::Status SubmitCommand(const Invocation& invocation, const Client& client) {
  ASSIGN_OR_RETURN(Submission submission, Prepare(invocation));
  ASSIGN_OR_RETURN(const v1::GetServerResponse server, client.GetServer());
  RETURN_IF_ERROR(UploadInputs(client, server, submission.server_keys,
                               *submission.request.mutable_spec()));
  ASSIGN_OR_RETURN(const v1::Job job, client.Submit(submission.request));
  if (invocation.validate_only) {
    RETURN_IF_ERROR(CheckInputs(invocation, server, submission.request.spec(),
                                submission.server_keys, job.spec()));
  }
  std::cout << (invocation.json ? ToJson(job)
                : invocation.validate_only
                    ? "The coordinator would accept the job"
                    : Printable(job.id()))
            << "\n";
  return absl::OkStatus();
}

}  // namespace traind
