#include "worker/doctor/collectives.h"

#include <ATen/ops/arange.h>

#include <cstdlib>
#include <iostream>
#include <thread>
#include <vector>

#include "absl/time/clock.h"
#include "common/base/text.h"
#include "common/system/process.h"
#include "worker/device/device.h"
#include "worker/dist/process_group.h"

namespace traind {
namespace {

// Shards are large enough that the backend uses the same protocols as for
// gradients.
constexpr int64_t kShardElements = 1 << 20;

// Runs the other ranks as child processes of rank 0.
class Peers {
 public:
  absl::Status Start(const CheckArguments& arguments,
                     const std::string& store) {
    ASSIGN_OR_RETURN(const Path worker, SiblingBinary("traind-worker"));
    for (int rank = 1; rank < arguments.ranks; ++rank) {
      ASSIGN_OR_RETURN(
          processes_.emplace_back(),
          Process::Start(
              {.command = {worker, "check", arguments.name, "--ranks",
                           absl::StrCat(arguments.ranks), "--gpus",
                           absl::StrCat(arguments.gpus), "--rank",
                           absl::StrCat(rank), "--store", store}}));
    }
    watcher_ = std::jthread([this](const std::stop_token& stop) {
      while (!stop.stop_requested() && AnyRuns())
        absl::SleepFor(absl::Milliseconds(10));
    });
    return absl::OkStatus();
  }

  void Wait() {
    if (watcher_.joinable()) watcher_.join();
  }

 private:
  // Returns true if any child is running. If one has failed, it ends this
  // process, which may be waiting for that rank inside a collective.
  bool AnyRuns() {
    bool any = false;
    for (size_t i = 0; i < processes_.size(); ++i) {
      if (!processes_[i]->HasExited()) {
        any = true;
      } else if (const ExitStatus exit = processes_[i]->Wait(); !exit.ok()) {
        std::cerr << "rank " << i + 1 << " " << exit.Describe() << "\n";
        std::_Exit(kExitFailed);
      }
    }
    return any;
  }

  std::vector<std::unique_ptr<Process>> processes_;
  std::jthread watcher_;
};

// All values are small integers, so that sums are exact in any order.
absl::Status Exchange(ProcessGroup& group, c10::Device place) {
  const int rank = group.rank(), ranks = group.ranks();
  const at::Tensor pattern = at::arange(kShardElements * ranks, at::kLong)
                                 .remainder(251)
                                 .to(at::kFloat);
  const at::Tensor sum = pattern.mul(ranks * (ranks + 1) / 2);
  const auto wrong = [&](const char* collective) {
    return Failure("rank ", rank, " got a wrong result from the ", collective);
  };

  const at::Tensor whole = pattern.mul(rank + 1).to(place);
  RETURN_IF_ERROR(group.AllReduce(std::vector<at::Tensor>{whole},
                                  ProcessGroup::Reduction::kSum));
  if (!whole.cpu().equal(sum)) return wrong("all-reduce");

  const at::Tensor sharded = pattern.mul(rank + 1).to(place);
  const std::vector<at::Tensor> shards = sharded.chunk(ranks);
  group.StartReduce(sharded, /*to_shards=*/true);
  RETURN_IF_ERROR(group.FinishReduces());
  if (!shards[rank].cpu().equal(sum.chunk(ranks)[rank]))
    return wrong("reduce-scatter");

  for (int other = 0; other < ranks; ++other) {
    if (other != rank) shards[other].fill_(-1);
  }
  RETURN_IF_ERROR(group.AllGatherShards({sharded}));
  if (!sharded.cpu().equal(sum)) return wrong("all-gather");
  return group.Leave();
}

}  // namespace

absl::StatusOr<std::string> CheckCollectives(const CheckArguments& arguments) {
  const int ranks = arguments.ranks, gpus = arguments.gpus;
  StoreSocket store{.address = arguments.store};
  Peers peers;
  if (arguments.rank == 0) {
    ASSIGN_OR_RETURN(store, StoreSocket::Open());
    RETURN_IF_ERROR(peers.Start(arguments, store.address));
  }
  std::unique_ptr<Device> device = OpenCpu(/*threads=*/1);
  if (gpus > 0) {
    ASSIGN_OR_RETURN(device, OpenGpu(arguments.rank % gpus));
  }
  ASSIGN_OR_RETURN(std::unique_ptr<ProcessGroup> joined,
                   ProcessGroup::Join(
                       {.rank = arguments.rank,
                        .ranks = ranks,
                        .store = store,
                        .backend = gpus >= ranks ? ProcessGroup::Backend::kNccl
                                                 : ProcessGroup::Backend::kGloo,
                        .device = device->place()}));
  // It is never destroyed, as that could wait for a dead peer.
  ProcessGroup& group = *joined.release();
  RETURN_IF_ERROR(Exchange(group, device->place()));
  peers.Wait();
  return absl::StrCat("all-reduce, reduce-scatter and all-gather of ",
                      FormatBytes(4 * kShardElements * ranks), " on ", ranks,
                      gpus > 0 ? " cuda" : " cpu",
                      ranks == 1 ? " rank" : " ranks");
}

}  // namespace traind
