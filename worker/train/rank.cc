#include "worker/train/rank.h"

#include <c10/util/Exception.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <memory>

#include "common/base/escape.h"
#include "common/fs/disk.h"
#include "common/job/path_rules.h"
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
      const std::optional<Checkpoint> checkpoint,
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

  ASSIGN_OR_RETURN(
      const std::unique_ptr<Job> job,
      OpenJob(
          ResolvedSpec(assignment.spec()), notify, saved,
          assignment.has_path_rules() ? &assignment.path_rules() : nullptr));
  RETURN_IF_ERROR(CheckPrecision(job->spec, *device));
  if (saved == nullptr) RETURN_IF_ERROR(CheckModelFits(*job, capacity));
  const auto generate = [&](Job& sized) -> absl::StatusOr<Path> {
    const SampleSetting setting{
        .device = *device,
        .group = group.get(),
        .memory_bytes = capacity ? capacity->OfOneRank(ranks) : 0,
        .path = output.generated_replay(),
        .staged = output.Staging(assignment.attempt()) / "generated",
        .resumes = saved != nullptr,
        .notify = notify,
        .progress = TaskProgress(link, "generating replay")};
    RETURN_IF_ERROR(WriteReplaySamples(sized, setting));
    return setting.path;
  };
  job->lineage.places.folders.push_back(output.root());
  RETURN_IF_ERROR(LoadJobData(*job, notify, saved, generate));
  RETURN_IF_ERROR(DiskWatch::Check());
  if (rank == 0) {
    RETURN_IF_ERROR(KeepInputs(
        *job, output, output.Staging(assignment.attempt()), saved != nullptr));
  }
  RETURN_IF_ERROR(remote.BeginTraining());
  return remote.Finish(
      RunAttempt({.assignment = assignment,
                  .job = *job,
                  .checkpoint = checkpoint ? &*checkpoint : nullptr,
                  .device = *device,
                  .threads = threads,
                  .group = *group,
                  .reporter = remote},
                 capacity));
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
