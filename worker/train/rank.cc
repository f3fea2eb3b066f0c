#include "worker/train/rank.h"

#include <c10/util/Exception.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <set>

#include "common/text.h"
#include "worker/train/coordinator_link.h"
#include "worker/train/trainer.h"

namespace traind {
namespace {

std::atomic<bool> terminating = false;

ProcessGroup::Backend ChooseBackend(const v1::RegisterResponse& assignment) {
  const auto& gpus = assignment.gpus();
  // NCCL refuses two ranks on one GPU.
  const bool one_each =
      std::ssize(std::set(gpus.begin(), gpus.end())) == gpus.size();
  return !gpus.empty() && one_each ? ProcessGroup::Backend::kNccl
                                   : ProcessGroup::Backend::kGloo;
}

// `group` is the caller's so that it outlives an error: peers must not lose
// their connection before the coordinator has heard the real cause.
absl::StatusOr<v1::Summary> Work(int rank, CoordinatorLink& link,
                                 std::unique_ptr<ProcessGroup>& group) {
  StoreSocket store;
  if (rank == 0) {
    ASSIGN_OR_RETURN(store, StoreSocket::Open());
  }
  ASSIGN_OR_RETURN(const v1::RegisterResponse assignment,
                   link.Register(store.address));
  store.address = assignment.store_address();

  std::unique_ptr<Device> device = OpenCpu(assignment.threads());
  if (!assignment.gpus().empty()) {
    const int gpu = assignment.gpus(rank);
    ASSIGN_OR_RETURN(device,
                     OpenGpu(gpu, std::ranges::count(assignment.gpus(), gpu)));
  }
  const ProcessGroup::Backend backend = ChooseBackend(assignment);
  const int ranks = assignment.spec().resources().ranks();
  ASSIGN_OR_RETURN(group, ProcessGroup::Join({.rank = rank,
                                              .ranks = ranks,
                                              .store = store,
                                              .backend = backend,
                                              .device = device->place()}));
  link.Log(
      absl::StrCat("Rank ", rank, " of ", ranks, ": ", device->Describe(), ", ",
                   backend == ProcessGroup::Backend::kNccl ? "NCCL" : "Gloo"));

  ASSIGN_OR_RETURN(
      const auto inputs,
      JobInputs::Load(assignment.spec(),
                      [&](const std::string& line) { link.Log(line); }));

  // Until here there is nothing to wind up, and SIGTERM simply ends the rank.
  std::signal(SIGTERM, [](int) { terminating = true; });
  ASSIGN_OR_RETURN(v1::Summary summary,
                   Train({.inputs = *inputs,
                          .output = OutputFolder(assignment.output_dir()),
                          .device = *device,
                          .group = *group,
                          .reporter = link,
                          .told_to_stop = [] { return terminating.load(); }}));
  RETURN_IF_ERROR(group->Leave());
  return summary;
}

}  // namespace

void RunRank(const Endpoint& coordinator, int rank) {
  std::signal(SIGPIPE, SIG_IGN);
  CoordinatorLink link(coordinator, rank);
  std::unique_ptr<ProcessGroup> group;
  absl::StatusOr<v1::Summary> outcome;
  try {
    outcome = Work(rank, link, group);
  } catch (const c10::Error& error) {
    outcome = absl::InternalError(error.what_without_backtrace());
  } catch (const std::exception& error) {
    outcome = absl::InternalError(error.what());
  }
  absl::Status status = outcome.status();
  status.Update(link.Finish(outcome));
  if (!status.ok()) std::cerr << Printable(status.message()) << "\n";
  // No destructors: a process group's can wait for a peer that is gone.
  std::_Exit(ExitCodeFor(status));
}

}  // namespace traind
