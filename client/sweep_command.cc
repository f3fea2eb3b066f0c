// `trainctl sweep`.

#include <algorithm>
#include <atomic>
#include <iostream>

#include "absl/strings/str_format.h"
#include "client/commands.h"
#include "client/local_coordinator.h"
#include "client/remote_files.h"
#include "client/sweep/report.h"
#include "client/sweep_monitor.h"
#include "client/sweep_plan.h"
#include "common/base/escape.h"
#include "common/fs/folders.h"
#include "common/job/job_state.h"
#include "common/spec/resolved_spec.h"
#include "common/spec/spec.h"
#include "common/system/hardware.h"
#include "common/system/interrupts.h"

namespace traind {
namespace {

void AssignFolders(const Path& folder, SweepPlan& plan) {
  const int digits = absl::StrCat(plan.jobs.size()).size();
  int number = 0;
  for (PlannedJob& job : plan.jobs) {
    job.request.set_output_dir(
        (folder / absl::StrFormat("job-%0*d", digits, ++number)).string());
  }
}

// Returns the job that an earlier run of the sweep submitted, or one without an
// id if the coordinator would accept the request.
absl::StatusOr<v1::Job> Try(const Client& client, const PlannedJob& job) {
  v1::SubmitJobRequest request = job.request;
  request.set_validate_only(true);
  return Annotate(client.Submit(std::move(request)),
                  "with " + Describe(job.point));
}

// Carries out a plan on a coordinator. At the first interrupt it pauses the
// jobs. Before any is submitted, or at the second, the command ends at once.
class Sweep {
 public:
  Sweep(const Invocation& invocation, SweepPlan plan)
      : invocation_(invocation),
        plan_(std::move(plan)),
        watcher_([this] { return React(); }, [] {}) {}

  absl::Status RunOnServer() {
    if (invocation_.slots > 0)
      return BadSpec("--slots: applies only without a coordinator");
    const Location folder = Location::Parse(invocation_.output_dir);
    if (!folder.text().empty()) {
      AssignFolders(folder.is_server_path()
                        ? Path(folder.name())
                        : std::filesystem::absolute(folder.text()),
                    plan_);
    }
    ASSIGN_OR_RETURN(const std::unique_ptr<Client> client,
                     Connect(invocation_));
    ASSIGN_OR_RETURN(const v1::GetServerResponse server, client->GetServer());
    std::vector<PlannedJob*> missing;
    for (PlannedJob& job : plan_.jobs) {
      const absl::StatusOr<v1::Job> earlier = Try(*client, job);
      // A path may be denied until it is uploaded.
      if (!absl::IsPermissionDenied(earlier.status()))
        RETURN_IF_ERROR(earlier.status());
      if (!earlier.ok() || earlier->id().empty()) missing.push_back(&job);
    }
    if (!missing.empty() && !invocation_.no_data_check &&
        server.file_system_id() == FileSystemId())
      RETURN_IF_ERROR(CheckModelsAndData(invocation_, plan_));
    UploadedPaths uploaded;
    for (PlannedJob* job : missing) {
      RETURN_IF_ERROR(UploadInputs(*client, server, job->server_keys,
                                   *job->request.mutable_spec(), &uploaded));
      RETURN_IF_ERROR(Try(*client, *job).status());
    }
    return SubmitAndFollow(*client);
  }

  // The coordinator's state stays in the sweep's folder, so that a later run
  // finds the same jobs.
  absl::Status RunPrivately() {
    ASSIGN_OR_RETURN(const Path folder,
                     ResolvePath(std::filesystem::absolute(
                         invocation_.output_dir.empty()
                             ? DefaultOutputDir(plan_.name, plan_.tag)
                             : invocation_.output_dir)));
    AssignFolders(folder, plan_);
    ASSIGN_OR_RETURN(const int slots, CountSlots());
    const Path state = folder / ".traind-sweep";
    const Path label = state / "sweep";
    // The stored jobs name their folders, so a copy is not the same sweep.
    const std::string identity = plan_.tag + " in " + folder.string();
    if (!Exists(label) && !invocation_.no_data_check)
      RETURN_IF_ERROR(CheckModelsAndData(invocation_, plan_));
    RETURN_IF_ERROR(MakeFolders(state));
    const absl::StatusOr<File> lock =
        File::Lock(state / "sweep.lock", /*wait=*/false);
    if (absl::IsAlreadyExists(lock.status()))
      return BadSpec("another sweep is running in ", folder.string());
    RETURN_IF_ERROR(lock.status());
    if (ReadFile(label).value_or(identity) != identity) {
      return BadSpec(folder.string(),
                     " holds a sweep with another spec, grid, data or "
                     "--request-id, or was "
                     "moved; choose another --output-dir");
    }
    ASSIGN_OR_RETURN(const Path binary, SiblingBinary("traind"));
    ASSIGN_OR_RETURN(
        const auto coordinator,
        LocalCoordinator::Start(binary, state,
                                {"--private", "--slots", absl::StrCat(slots)}));
    const Client client(coordinator->endpoint(),
                        {.retry_for = absl::ZeroDuration()});
    for (const PlannedJob& job : plan_.jobs)
      RETURN_IF_ERROR(Try(client, job).status());
    RETURN_IF_ERROR(WriteFileAtomically(label, identity));
    std::cerr << EscapeLine("The sweep's folder is " + folder.string()) << "\n";
    return SubmitAndFollow(client);
  }

 private:
  bool React() {
    if (!under_way_) return false;
    std::cerr << "\nPausing the jobs; interrupt again to leave at once\n";
    interrupted_ = true;
    return true;
  }

  // Every GPU gets work. On a CPU, one job at a time has all the cores.
  absl::StatusOr<int> CountSlots() const {
    const int gpus = CountGpus();
    int slots = gpus;
    for (const PlannedJob& job : plan_.jobs) {
      RETURN_IF_ERROR(RefuseJobNames(job.request.spec()));
      ASSIGN_OR_RETURN(const ResolvedSpec spec,
                       ResolvedSpec::ForMachine(job.request.spec(), gpus));
      slots = std::max(slots, spec.ranks());
    }
    return invocation_.slots > 0 ? invocation_.slots : slots;
  }

  absl::Status SubmitAndFollow(const Client& client) {
    under_way_ = true;
    std::vector<Trial> trials;
    for (const PlannedJob& planned : plan_.jobs) {
      ASSIGN_OR_RETURN(v1::Job job, client.Submit(planned.request));
      if (invocation_.retry_failed && job.state() == v1::Job::FAILED) {
        ASSIGN_OR_RETURN(job, client.Resume(job.id()));
      }
      trials.push_back({.point = planned.point, .job = std::move(job)});
    }
    std::cerr << "The sweep has " << trials.size() << " jobs, with the tag "
              << EscapeLine(plan_.tag) << "\n";
    ASSIGN_OR_RETURN(trials, Follow(client, std::move(trials)));
    under_way_ = false;
    std::cout << FormatRanking(plan_.tag, trials, invocation_.json);
    if (!std::ranges::all_of(trials, [](const Trial& one) {
          return IsFinal(one.job.state());
        })) {
      return Failure(
          "the sweep was interrupted; it goes on if you run the same command "
          "again");
    }
    return trials[0].job.state() == v1::Job::SUCCEEDED
               ? absl::OkStatus()
               : Failure("no job of the sweep succeeded");
  }

  absl::StatusOr<std::vector<Trial>> Follow(const Client& client,
                                            std::vector<Trial> trials) const {
    SweepMonitor monitor(client, std::move(trials),
                         invocation_.stop_worse_half
                             ? std::optional(invocation_.stop_at)
                             : std::nullopt);
    RETURN_IF_ERROR(monitor.Follow(interrupted_));
    return monitor.Rank();
  }

  const Invocation& invocation_;
  SweepPlan plan_;
  std::atomic<bool> under_way_ = false;
  std::atomic<bool> interrupted_ = false;
  InterruptWatcher watcher_;
};

}  // namespace

absl::Status SweepCommand(const Invocation& invocation) {
  ASSIGN_OR_RETURN(SweepPlan plan, PlanSweep(invocation));
  HoldInterrupts();
  Sweep sweep(invocation, std::move(plan));
  return invocation.config.empty() ? sweep.RunPrivately() : sweep.RunOnServer();
}

}  // namespace traind
