#include "client/commands.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <future>
#include <iostream>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "client/client.h"
#include "client/display.h"
#include "client/interrupts.h"
#include "client/local_coordinator.h"
#include "common/hardware.h"
#include "common/proto_json.h"
#include "common/spec/spec.h"

namespace traind {
namespace {

absl::StatusOr<Endpoint> ConfiguredEndpoint(const Invocation& invocation) {
  if (invocation.config.empty()) {
    return BadSpec(
        "no coordinator is configured; give its client.yaml with --config or "
        "TRAIND_CONFIG, or use `trainctl run`, which needs none");
  }
  return ReadEndpoint(invocation.config);
}

std::string AbsoluteOrEmpty(const std::string& path) {
  if (path.empty()) return path;
  return std::filesystem::absolute(path);
}

// runs/NAME-TIME
std::string DefaultOutputDir(std::string name) {
  std::ranges::replace_if(
      name, [](char c) { return !absl::ascii_isalnum(c) && c != '_'; }, '-');
  return absl::StrCat(
      "runs/", name,
      absl::FormatTime("-%Y%m%d-%H%M%S", absl::Now(), absl::LocalTimeZone()));
}

int StderrColumns() {
  winsize size{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0) return 0;
  return size.ws_col > 0 ? size.ws_col : 80;
}

absl::StatusOr<v1::Job> ShowProgress(const Client& client,
                                     const std::string& id) {
  ProgressDisplay display(std::cerr, StderrColumns);
  return client.Watch(id,
                      [&](const v1::JobEvent& event) { display.Show(event); });
}

absl::Status ResultOf(const v1::Job& job) {
  if (job.state() == v1::Job::SUCCEEDED) return absl::OkStatus();
  if (job.state() == v1::Job::CANCELLED)
    return Failure("the job was cancelled");
  return job.failure_cause() == v1::FAILURE_CAUSE_SPEC ? BadSpec(job.message())
                                                       : Failure(job.message());
}

// For a job in a final state.
absl::Status PrintResult(const v1::Job& job, bool json) {
  if (json) {
    std::cout << ToJson(job) << "\n";
  } else if (job.has_summary()) {
    std::cout << FormatSummary(job);
  }
  return ResultOf(job);
}

absl::Status PrintJob(const absl::StatusOr<v1::Job>& job, bool json) {
  if (job.ok()) std::cout << (json ? ToJson(*job) + "\n" : FormatJob(*job));
  return job.status();
}

}  // namespace

absl::Status RunCommand(const Invocation& invocation) {
  ASSIGN_OR_RETURN(v1::JobSpec spec,
                   LoadSpec(invocation.spec, invocation.overrides));
  HoldInterrupts();

  std::string output_dir = invocation.output_dir;
  std::unique_ptr<TemporaryFolder> state;
  std::unique_ptr<LocalCoordinator> coordinator;
  if (invocation.config.empty()) {
    RETURN_IF_ERROR(SettleResources(CountGpus(), spec));
    if (output_dir.empty()) output_dir = DefaultOutputDir(spec.name());
    ASSIGN_OR_RETURN(const Path binary, SiblingBinary("traind"));
    ASSIGN_OR_RETURN(state, TemporaryFolder::Create());
    ASSIGN_OR_RETURN(coordinator,
                     LocalCoordinator::Start(binary, state->path(),
                                             spec.resources().ranks()));
  }
  ASSIGN_OR_RETURN(
      const Endpoint endpoint,
      coordinator ? coordinator->endpoint() : ConfiguredEndpoint(invocation));
  const Client client(endpoint);
  std::promise<std::string> submitted;
  const InterruptWatcher watcher(
      // The watch will report a lost coordinator, or a job that ended first.
      [&client, id = submitted.get_future().share()] {
        if (!id.get().empty()) client.Cancel(id.get()).IgnoreError();
      },
      [&state] { state.reset(); });
  const absl::StatusOr<v1::Job> accepted =
      client.Submit(spec, AbsoluteOrEmpty(output_dir));
  submitted.set_value(accepted.ok() ? accepted->id() : "");
  ASSIGN_OR_RETURN(v1::Job job, accepted);
  if (!coordinator) std::cerr << "Submitted job " << job.id() << "\n";
  ASSIGN_OR_RETURN(job, ShowProgress(client, job.id()));
  return PrintResult(job, invocation.json);
}

absl::Status SubmitCommand(const Invocation& invocation) {
  ASSIGN_OR_RETURN(const v1::JobSpec spec,
                   LoadSpec(invocation.spec, invocation.overrides));
  ASSIGN_OR_RETURN(const Endpoint endpoint, ConfiguredEndpoint(invocation));
  ASSIGN_OR_RETURN(
      const v1::Job job,
      Client(endpoint).Submit(spec, AbsoluteOrEmpty(invocation.output_dir)));
  std::cout << (invocation.json ? ToJson(job) : job.id()) << "\n";
  return absl::OkStatus();
}

absl::Status ListCommand(const Invocation& invocation) {
  ASSIGN_OR_RETURN(const Endpoint endpoint, ConfiguredEndpoint(invocation));
  ASSIGN_OR_RETURN(const std::vector<v1::Job> jobs, Client(endpoint).List());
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

absl::Status GetCommand(const Invocation& invocation) {
  ASSIGN_OR_RETURN(const Endpoint endpoint, ConfiguredEndpoint(invocation));
  return PrintJob(Client(endpoint).Get(invocation.job), invocation.json);
}

absl::Status WatchCommand(const Invocation& invocation) {
  ASSIGN_OR_RETURN(const Endpoint endpoint, ConfiguredEndpoint(invocation));
  const Client client(endpoint);
  if (!invocation.json) {
    ASSIGN_OR_RETURN(const v1::Job job, ShowProgress(client, invocation.job));
    return PrintResult(job, /*json=*/false);
  }
  const auto print = [](const v1::JobEvent& event) {
    std::cout << ToJson(event) << "\n" << std::flush;
  };
  ASSIGN_OR_RETURN(const v1::Job job, client.Watch(invocation.job, print));
  return ResultOf(job);
}

absl::Status WaitCommand(const Invocation& invocation) {
  ASSIGN_OR_RETURN(const Endpoint endpoint, ConfiguredEndpoint(invocation));
  ASSIGN_OR_RETURN(
      const v1::Job job,
      Client(endpoint).Watch(invocation.job, [](const v1::JobEvent&) {}));
  return PrintResult(job, invocation.json);
}

absl::Status CancelCommand(const Invocation& invocation) {
  ASSIGN_OR_RETURN(const Endpoint endpoint, ConfiguredEndpoint(invocation));
  const Client client(endpoint);
  RETURN_IF_ERROR(client.Cancel(invocation.job).status());
  // Returns only when the ranks are gone, so that their devices are free.
  return PrintJob(client.Watch(invocation.job, [](const v1::JobEvent&) {}),
                  invocation.json);
}

}  // namespace traind
