#ifndef WORKER_DIST_PROCESS_GROUP_H_
#define WORKER_DIST_PROCESS_GROUP_H_

#include <ATen/core/Tensor.h>

#include <memory>
#include <string>
#include <vector>

#include "common/base/status.h"

namespace traind {

inline constexpr char kLoopback[] = "127.0.0.1";

// A listening socket, on which rank 0 will serve the c10d store.
struct StoreSocket {
  // `host` is an IP address of this machine.
  static absl::StatusOr<StoreSocket> Open(const std::string& host = kLoopback);

  int descriptor = -1;
  std::string address;
};

// The collectives of a job's ranks. Every rank must make the same calls in the
// same order. A lost peer is ABORTED.
class ProcessGroup {
 public:
  enum class Backend { kGloo, kNccl };
  enum class Reduction { kSum, kMin, kMax };

  struct Options {
    int rank = 0;
    int ranks = 1;
    // Rank 0's socket, which the group takes over. Others give only the
    // address.
    StoreSocket store;
    Backend backend = Backend::kGloo;
    c10::Device device = c10::kCPU;
    // Where Gloo and NCCL listen.
    std::string host = kLoopback;
  };

  // Returns once all ranks have joined.
  static absl::StatusOr<std::unique_ptr<ProcessGroup>> Join(
      const Options& options);
  ~ProcessGroup();

  int rank() const { return options_.rank; }
  int ranks() const { return options_.ranks; }

  // In place, on tensors of the group's device.
  absl::Status AllReduce(const std::vector<at::Tensor>& tensors,
                         Reduction reduction);
  absl::StatusOr<std::vector<double>> AllReduce(
      const std::vector<double>& values, Reduction reduction);
  absl::StatusOr<double> AllReduce(double value, Reduction reduction);
  // Begins to sum a tensor in place, beside the device's later work, which must
  // leave it alone. With `to_shards` only each rank's own shard need end as the
  // sum.
  void StartReduce(const at::Tensor& tensor, bool to_shards);
  // Later work sees the sums. It gives any failure since the last call.
  absl::Status FinishReduces();
  // In place. Shards are the equal parts of a flat tensor, which belong to the
  // ranks in order.
  absl::Status AllGatherShards(const std::vector<at::Tensor>& tensors);
  // Begins that all-gather of one tensor, beside the device's later work, which
  // must leave it alone. Other collectives may follow before it is finished.
  void StartAllGatherShards(const at::Tensor& tensor);
  // Later work sees the results of the `count` oldest unfinished ones. On NCCL
  // only the stream waits for them. It gives any failure since the last call.
  // Ranks need not finish them at the same points.
  absl::Status FinishAllGathers(int count);
  int pending_all_gathers() const;
  // Each rank's value, by rank.
  absl::StatusOr<std::vector<double>> AllGather(double value);

  // Finishes the all-gathers, waits for all ranks and shuts the group down.
  // After a failure, exit without it and without the destructor, which could
  // wait for a dead peer.
  absl::Status Leave();

 private:
  struct Connection;
  ProcessGroup(Options options, std::unique_ptr<Connection> connection);

  Options options_;
  std::unique_ptr<Connection> connection_;
};

}  // namespace traind

#endif  // WORKER_DIST_PROCESS_GROUP_H_
