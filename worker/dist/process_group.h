#ifndef WORKER_DIST_PROCESS_GROUP_H_
#define WORKER_DIST_PROCESS_GROUP_H_

#include <ATen/core/Tensor.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/base/status.h"

namespace traind {

inline constexpr char kLoopback[] = "127.0.0.1";

// Holds the listening socket on which rank 0 will serve the c10d TCPStore.
struct StoreSocket {
  // Listens on a free port of `host`, which must be an IP address of this
  // machine.
  static absl::StatusOr<StoreSocket> Open(const std::string& host = kLoopback);

  int descriptor = -1;
  std::string address;
};

class ProcessGroup;

// Arranges the ranks for sharding. Both groups include this rank.
struct DeviceMesh {
  // Has the ranks that each hold another shard.
  ProcessGroup* shards = nullptr;
  // Has the ranks that hold the same shard, or is null if no other does.
  ProcessGroup* replicas = nullptr;
};

// Runs collectives among a job's ranks, over Gloo or NCCL. Every rank must make
// the same calls in the same order. A call that fails because another rank was
// lost returns ABORTED.
class ProcessGroup {
 public:
  enum class Backend { kGloo, kNccl };
  enum class Reduction { kSum, kMin, kMax };

  struct Options {
    int rank = 0;
    int ranks = 1;
    // Rank 0 passes its open socket, and the group takes ownership of it. The
    // other ranks set only the address.
    StoreSocket store;
    Backend backend = Backend::kGloo;
    c10::Device device = c10::kCPU;
    // Gloo and NCCL listen on this IP address.
    std::string host = kLoopback;
  };

  // Returns once all ranks have joined.
  static absl::StatusOr<std::unique_ptr<ProcessGroup>> Join(
      const Options& options);
  ~ProcessGroup();

  int rank() const { return options_.rank; }
  int ranks() const { return options_.ranks; }

  // Returns the mesh in which each run of `shard_size` consecutive ranks holds
  // all shards. That size must divide the ranks. All ranks call it, at most
  // once, and the mesh lives as long as this group.
  absl::StatusOr<DeviceMesh> CreateMesh(int shard_size);

  // Reduces the tensors in place. They must be on the group's device.
  absl::Status AllReduce(const std::vector<at::Tensor>& tensors,
                         Reduction reduction);
  absl::StatusOr<std::vector<double>> AllReduce(
      const std::vector<double>& values, Reduction reduction);
  absl::StatusOr<double> AllReduce(double value, Reduction reduction);
  // Starts an asynchronous sum of `tensor` over all ranks, in place. Other work
  // may overlap with it, but must not touch the tensor before FinishReduces.
  // With `to_shards` it is a reduce-scatter of a flat fp32 tensor: only this
  // rank's shard is guaranteed to hold the sum.
  void StartReduce(const at::Tensor& tensor, bool to_shards);
  // Waits for the `count` oldest pending sums, or for all, so that later work
  // on the device sees them. Returns any failure of StartReduce since the last
  // call.
  absl::Status FinishReduces(std::optional<int> count = std::nullopt);
  // All-gathers each flat tensor in place. A tensor is split into one equal
  // shard for each rank, and rank i contributes shard i.
  absl::Status AllGatherShards(const std::vector<at::Tensor>& tensors);
  // Starts an asynchronous AllGatherShards of one tensor. Other work, including
  // other collectives, may overlap with it, but must not touch the tensor until
  // FinishAllGathers has finished it.
  void StartAllGatherShards(const at::Tensor& tensor);
  // Waits for the `count` oldest pending all-gathers, so that later work on the
  // device sees their results. With NCCL, only the CUDA stream waits and the
  // host goes on. Returns any failure of StartAllGatherShards since the last
  // call. Ranks need not call this at the same points.
  absl::Status FinishAllGathers(int count);
  int pending_all_gathers() const;
  // Returns every rank's `value`, indexed by rank.
  absl::StatusOr<std::vector<double>> AllGather(double value);

  // Finishes the pending all-gathers, waits for all ranks and shuts the group
  // down. After a failure, the process must exit without calling Leave or the
  // destructor, because they could wait for a dead rank.
  absl::Status Leave();

 private:
  struct Connection;
  ProcessGroup(Options options, std::unique_ptr<Connection> connection);
  // Joins the group of the `ranks` ranks that give this name.
  absl::StatusOr<ProcessGroup*> JoinSubgroup(const std::string& name, int rank,
                                             int ranks);

  Options options_;
  std::unique_ptr<Connection> connection_;
};

}  // namespace traind

#endif  // WORKER_DIST_PROCESS_GROUP_H_
