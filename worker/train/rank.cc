#include "worker/train/rank.h"

#include <c10/util/Exception.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "common/base/escape.h"
#include "common/fs/disk.h"
#include "common/job/path_rules.h"
#include "common/job/spec_changes.h"
#include "common/spec/lora_spec.h"
#include "common/spec/spec.h"
#include "worker/generate/replay_samples.h"
#include "worker/job/input_keeper.h"
#include "worker/train/attempt.h"
#include "worker/train/coordinator_link.h"
#include "worker/train/remote_storage.h"
#include "worker/train/stop_order.h"

namespace traind {
namespace {

using RankOutcome = absl::StatusOr<std::optional<v1::Summary>>;

// Counts the job's ranks that use this rank's GPU, including this rank.
int CountSharers(const v1::RegisterResponse& assignment, int rank) {
  // In a pod, each rank has a GPU of its own.
  if (assignment.ranks_per_node() > 0) return 1;
  return std::ranges::count(assignment.gpus(), assignment.gpus(rank));
}

ProcessGroup::Backend ChooseBackend(const v1::RegisterResponse& assignment) {
  // NCCL refuses two ranks on one GPU.
  bool one_each = !assignment.gpus().empty();
  for (int rank = 0; rank < assignment.gpus_size(); ++rank)
    one_each &= CountSharers(assignment, rank) == 1;
  return one_each ? ProcessGroup::Backend::kNccl : ProcessGroup::Backend::kGloo;
}

absl::Status CheckPrecision(const ResolvedSpec& spec, const Device& device) {
  if (spec.precision() == Precision::kFp32 || device.SupportsBf16())
    return absl::OkStatus();
  return BadSpec(
      "trainer.precision: ", spec.trainer().precision(),
      " needs a GPU of compute capability 8.0 or later; set it to fp32");
}

// Holds what a rank has set up before it opens the job.
struct RankSetup {
  Device& device;
  int threads;
  std::optional<Capacity> capacity;
  ProcessGroup& group;
  CoordinatorLink& link;
  RemoteStorage& remote;
};

absl::StatusOr<std::unique_ptr<Job>> LoadJob(
    const RankSetup& setup, const v1::RegisterResponse& assignment,
    const v1::Manifest* saved) {
  const Notify notify = [&](const std::string& line) { setup.link.Log(line); };
  const OutputFolder output(assignment.output_dir());
  ASSIGN_OR_RETURN(
      std::unique_ptr<Job> job,
      OpenJob(ResolvedSpec(saved != nullptr
                               ? assignment.spec()
                               : WithOpenLoraKeys(assignment.spec(),
                                                  assignment.given_spec())),
              notify, saved,
              assignment.has_path_rules() ? &assignment.path_rules() : nullptr,
              &output));
  const Path staging = output.Staging(assignment.attempt());
  if (saved == nullptr && setup.group.rank() == 0)
    RETURN_IF_ERROR(KeepModelsOf(*job, output, staging, notify));
  RETURN_IF_ERROR(CheckPrecision(job->spec, setup.device));
  if (saved == nullptr) RETURN_IF_ERROR(CheckModelFits(*job, setup.capacity));
  const auto generate = [&](Job& sized) -> absl::StatusOr<Path> {
    const SampleSetting setting{
        .device = setup.device,
        .group = &setup.group,
        .memory_bytes =
            setup.capacity ? setup.capacity->OfOneRank(setup.group.ranks()) : 0,
        .path = output.generated_replay(),
        .staged = staging / "generated",
        .resumes = saved != nullptr,
        .notify = notify,
        .progress = TaskProgress(setup.link, "generating replay")};
    RETURN_IF_ERROR(WriteReplaySamples(sized, setting));
    return setting.path;
  };
  job->lineage.places.folders.push_back(output.root());
  RETURN_IF_ERROR(LoadJobData(*job, notify, saved, generate));
  RETURN_IF_ERROR(DiskWatch::Check());
  if (setup.group.rank() == 0)
    RETURN_IF_ERROR(KeepInputs(*job, output, staging, saved != nullptr));
  return job;
}

// `makes_another` is true if the job will have a result that it has not had.
absl::StatusOr<bool> MakeRoomForResult(const RankSetup& setup,
                                       const v1::RegisterResponse& assignment,
                                       bool makes_another) {
  Path kept;
  if (setup.group.rank() == 0) {
    if (makes_another) RETURN_IF_ERROR(setup.remote.CheckRoomForResult());
    ASSIGN_OR_RETURN(
        kept, SetOutdatedResultAside(OutputFolder(assignment.output_dir()),
                                     assignment.changes()));
    if (!kept.empty())
      setup.link.Log("The result so far is now in " + kept.string());
  }
  ASSIGN_OR_RETURN(const std::vector<double> moved,
                   setup.group.AllGather(kept.empty() ? 0 : 1));
  return moved[0] > 0;
}

// Takes the job's remaining steps. If the checkpoint is from before a change of
// the spec, as after the loss of a later one, the ranks train up to that change
// with the earlier values, save, and resume from there.
RankOutcome TrainToEnd(const RankSetup& setup, v1::RegisterResponse assignment,
                       std::optional<Checkpoint> checkpoint) {
  // A checkpoint from a bucket may have changes that the coordinator never saw.
  if (checkpoint &&
      checkpoint->manifest.changes_size() > assignment.changes_size())
    *assignment.mutable_changes() = checkpoint->manifest.changes();
  const ChangeList& changes = assignment.changes();
  for (bool is_first = true;; is_first = false) {
    int due = 0;
    std::vector<v1::SpecChange> new_changes;
    if (checkpoint) {
      v1::Manifest& manifest = checkpoint->manifest;
      due = CountDueChanges(changes, manifest);
      new_changes.assign(changes.begin() + manifest.changes_size(),
                         changes.begin() + due);
      manifest = WithChanges(std::move(manifest), changes, due);
    }
    std::optional<int64_t> next_change;
    if (due < changes.size()) next_change = changes[due].step();
    if (!changes.empty()) {
      SetLengthAndRate(due > 0 ? changes[due - 1].after() : changes[0].before(),
                       *assignment.mutable_spec());
    }
    ASSIGN_OR_RETURN(const std::unique_ptr<Job> job,
                     LoadJob(setup, assignment,
                             checkpoint ? &checkpoint->manifest : nullptr));
    const auto make_room = [&](bool has_steps_left) -> absl::StatusOr<bool> {
      if (!is_first || (!next_change && new_changes.empty())) return false;
      return MakeRoomForResult(setup, assignment,
                               has_steps_left && !next_change);
    };
    if (is_first) RETURN_IF_ERROR(setup.remote.BeginTraining());
    RankOutcome outcome =
        RunAttempt({.assignment = assignment,
                    .job = *job,
                    .checkpoint = checkpoint ? &*checkpoint : nullptr,
                    .device = setup.device,
                    .threads = setup.threads,
                    .group = setup.group,
                    .reporter = setup.remote,
                    .new_changes = new_changes,
                    .next_change = next_change,
                    .make_room_for_result = make_room},
                   setup.capacity);
    if (!next_change || !outcome.ok())
      return setup.remote.Finish(std::move(outcome));
    ASSIGN_OR_RETURN(
        const double stops,
        setup.group.AllReduce(ToldToStop(), ProcessGroup::Reduction::kMax));
    if (stops > 0) return setup.remote.Finish(std::move(outcome));
    AllowStops();
    ASSIGN_OR_RETURN(
        checkpoint,
        FindCheckpoint(OutputFolder(assignment.output_dir()),
                       assignment.attempt(), setup.group,
                       [&](const std::string& line) { setup.link.Log(line); },
                       {.saved_step = *next_change}));
    assignment.set_reported_step(checkpoint->manifest.step());
  }
}

// `group` is the caller's so that it outlives an error: peers must not lose
// their connection before the coordinator has heard the real cause.
RankOutcome Work(int rank, const std::string& host, int slots,
                 CoordinatorLink& link, std::unique_ptr<ProcessGroup>& group) {
  StoreSocket store;
  if (rank == 0) {
    ASSIGN_OR_RETURN(store, StoreSocket::Open(host));
  }
  ASSIGN_OR_RETURN(const v1::RegisterResponse assignment,
                   link.Register(store.address));
  store.address = assignment.store_address();

  if (assignment.has_path_rules()) {
    // Links may have changed while the job waited.
    RETURN_IF_ERROR(CheckSpecPaths(assignment.path_rules(), assignment.spec()));
  }

  const OutputFolder output(assignment.output_dir());
  std::optional<File> lock;
  if (rank == 0) {
    ASSIGN_OR_RETURN(lock, output.LockAttempt(assignment.attempt()));
  }

  int threads = assignment.threads();
  std::unique_ptr<Device> device = OpenCpu(threads);
  std::optional<Capacity> capacity;
  if (assignment.gpus().empty()) {
    capacity = Capacity::Here(assignment.spec());
    if (assignment.ranks_per_node() > 0)
      capacity = Capacity{capacity->bytes / assignment.ranks_per_node()};
  } else {
    const int gpu = assignment.gpus(rank);
    // Another job may take the GPU's other slots at any time.
    const int sharers =
        std::max(CountSharers(assignment, rank), SlotsOfGpu(gpu, slots));
    ASSIGN_OR_RETURN(device, OpenGpu(gpu, sharers));
    capacity = Capacity::Here(assignment.spec(), gpu, sharers);
    // A cluster has other nodes for more ranks.
    if (capacity && assignment.ranks_per_node() > 0)
      capacity->most_ranks = Capacity::kMostRanksOfACluster;
  }
  if (capacity && assignment.ranks_per_node() > 0)
    capacity->ranks_per_node = assignment.ranks_per_node();
  const ProcessGroup::Backend backend = ChooseBackend(assignment);
  const int ranks = assignment.spec().resources().ranks();
  ASSIGN_OR_RETURN(group, ProcessGroup::Join({.rank = rank,
                                              .ranks = ranks,
                                              .store = store,
                                              .backend = backend,
                                              .device = device->place(),
                                              .host = host}));
  const Notify notify = [&](const std::string& line) { link.Log(line); };
  RemoteStorage remote(assignment, *group, link);
  RETURN_IF_ERROR(remote.OpenUpload());
  CheckpointSearch search{.saved_step = assignment.checkpoint_step(),
                          .start_over = assignment.start_over()};
  if (assignment.spec().output().upload_checkpoints())
    search.fetch_again = std::bind_front(&RemoteStorage::FetchAgain, &remote);
  ASSIGN_OR_RETURN(
      std::optional<Checkpoint> checkpoint,
      FindCheckpoint(output, assignment.attempt(), *group, notify, search));
  const v1::Manifest* saved = checkpoint ? &checkpoint->manifest : nullptr;
  RETURN_IF_ERROR(remote.PinInputs(saved));
  if (saved != nullptr && assignment.gpus().empty() &&
      saved->spec().resources().ranks() == ranks) {
    // The last bits of matrix products depend on the number of threads.
    threads = saved->threads();
    device = OpenCpu(threads);
  }
  link.Log(
      absl::StrCat("Rank ", rank, " of ", ranks, ": ", device->Describe(), ", ",
                   backend == ProcessGroup::Backend::kNccl ? "NCCL" : "Gloo"));

  if (rank == 0 && assignment.ranks_per_node() == 0 &&
      assignment.spec().resources().has_ranks_per_node()) {
    link.Log(NoEffectNotice("resources.ranks_per_node",
                            "all ranks run on the coordinator's machine"));
  }

  return TrainToEnd({.device = *device,
                     .threads = threads,
                     .capacity = capacity,
                     .group = *group,
                     .link = link,
                     .remote = remote},
                    assignment, std::move(checkpoint));
}

}  // namespace

void RunRank(const Endpoint& coordinator, int rank, const std::string& host,
             int slots) {
  // Ignored, both signals become errors of the call that wrote.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  CoordinatorLink link(coordinator, rank);
  std::unique_ptr<ProcessGroup> group;
  RankOutcome outcome;
  try {
    outcome = WatchingDisk([&] {
      return Work(rank, host.empty() ? kLoopback : host, slots, link, group);
    });
  } catch (const c10::Error& error) {
    outcome = absl::InternalError(error.what_without_backtrace());
  } catch (const std::exception& error) {
    outcome = absl::InternalError(error.what());
  }
  DeferStops();
  absl::Status status = outcome.status();
  // The work is on disk, so a peer that is lost from here on does not matter.
  if (status.ok()) group->Leave().IgnoreError();
  if (!status.ok()) std::cerr << EscapeLine(status.message()) << "\n";
  status.Update(link.Finish(outcome));
  // This runs no destructors, as a process group's can wait for a lost peer.
  std::_Exit(ExitCodeFor(status));
}

}  // namespace traind
