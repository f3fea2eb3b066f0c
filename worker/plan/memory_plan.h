#ifndef WORKER_PLAN_MEMORY_PLAN_H_
#define WORKER_PLAN_MEMORY_PLAN_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "traind/v1/spec.pb.h"
#include "worker/job/job.h"
#include "worker/model/config/architecture.h"
#include "worker/model/parameters.h"
#include "worker/model/weight_store.h"
#include "worker/plan/gpus.h"
#include "worker/plan/workload.h"

namespace traind {

// Returns the layout of one rank's parameters.
Parameters::Layout LayoutFor(const v1::JobSpec& spec,
                             const std::string& weight_type, int rank);

// Says how a spec shards its weights, as in "sharded over 8 ranks".
std::string DescribeSharding(const v1::JobSpec& spec);

// The memory that a job may count on. It is not what is free at the moment, so
// that every start decides alike.
struct Capacity {
  // Returns nothing if the spec is for a GPU whose memory the driver does not
  // tell. `sharers` ranks, of any jobs, may use it at once.
  static std::optional<Capacity> Here(const v1::JobSpec& spec, int gpu = 0,
                                      int sharers = 1);
  // Returns the least that a rank may get from a coordinator with this many
  // slots.
  static std::optional<Capacity> OfSmallestSlot(const v1::JobSpec& spec,
                                                int slots);
  // Returns that of ranks that have `bytes` each, on the spec's nodes.
  static Capacity OfGiven(int64_t bytes, const v1::JobSpec& spec);
  // Returns what a rank has among as many of these GPUs as a job could want.
  static Capacity OfRented(const GpuModel& gpu, const v1::JobSpec& spec);

  int64_t OfOneRank(int ranks) const { return bytes / (shared ? ranks : 1); }

  // A cluster is not asked for more ranks than this.
  static constexpr int kMostRanksOfACluster = 512;

  int64_t bytes;
  // Is true if all ranks together have `bytes`, as on a CPU.
  bool shared = false;
  // Is the host's memory that a rank on a GPU has for its paged state.
  std::optional<int64_t> host_bytes;
  // Is the number of ranks that may share the GPU. `bytes` is the share of one.
  int sharers = 1;
  // With more ranks than this, each would have less.
  std::optional<int> most_ranks;
  // Is set if the ranks may be on several nodes.
  std::optional<int> ranks_per_node;
};

// Returns how many of a coordinator's slots have this GPU, as slot i has GPU i
// modulo their number.
int SlotsOfGpu(int gpu, int slots);

// The bytes that a rank uses at its peak.
struct MemoryUse {
  int64_t peak() const {
    return weights + gradients + optimizer + activations + other;
  }

  // Includes the master weights, a teacher, and a copy of the starting model.
  int64_t weights = 0;
  int64_t gradients = 0;
  int64_t optimizer = 0;
  int64_t activations = 0;
  // Counts the libraries, the tokenizer, what loading and saving take, and the
  // room in which sharded weights are gathered.
  int64_t other = 0;
  // Is the part of the peak that gives way when memory is short.
  int64_t yielding = 0;
  // On a GPU, this is the paged state, all of which may move to the host.
  int64_t paged = 0;
  // On a CPU, this is the part of `weights` that is packed copies of frozen
  // ones.
  int64_t packed = 0;
};

// Says how much paged state a rank's GPU can hold beside all else. More would
// oversubscribe the card, which can hang it.
struct StateBudget {
  // Lowers `paging.resident_limit`, so that the rest of the state is offloaded.
  // `room` is the pager's, once the weights, the gradients and the workspace
  // are allocated.
  void Limit(int64_t room, v1::TrainerSpec& trainer) const;

  // Is true only for a paged optimizer on a GPU. Otherwise Limit does nothing.
  bool applies = false;
  // Is what the rank has yet to allocate at that point.
  int64_t later_bytes = 0;
  // Is what all else leaves of the rank's share of the GPU, if that is known.
  std::optional<int64_t> spare_bytes;
};

// Works out what a job takes, without allocating it.
struct MemoryPlan {
  MemoryPlan(const Job& job, std::optional<Capacity> capacity,
             Workload workload);

  // Returns the plan with the least sharding of the weights that fits, if the
  // spec leaves that open. If none fits, it takes the one that comes closest.
  // Of the other methods, only Remedies and Check apply this default.
  MemoryPlan WithDefaultSharding() const;
  MemoryPlan ShardedOver(int dp_shard_size) const;

  // Returns the spec's micro-batch size. Without one, it returns as many rows
  // as make the products efficient, or as many as fit.
  int MicroBatch() const;
  MemoryUse Use() const { return UseWith(MicroBatch()); }
  std::optional<int64_t> BytesOfRank() const;
  // Returns the paged state that must be on the host, because it exceeds the
  // GPU's room or `paging.resident_limit`.
  int64_t HostBytes() const;
  StateBudget BudgetForState(int micro_batch) const;
  // Also returns true if the capacity is unknown.
  bool Fits() const;
  // Returns the smallest sets of changes with which the job would fit, each as
  // `--set` takes them.
  std::vector<std::vector<std::string>> Remedies() const;
  // Says what a rank needs and has. It is empty if the job fits.
  std::string Shortage() const;
  // Fails unless the job fits, with the remedies in the message.
  absl::Status Check() const;

  Architecture architecture;
  std::string weight_type;
  int64_t tokenizer_bytes;
  // Describes the adapter that the job starts from.
  std::optional<Lora> adapter;
  // These describe the teacher, if there is one.
  std::optional<Architecture> teacher;
  std::string teacher_weight_type;
  v1::JobSpec spec;
  std::optional<Capacity> capacity;
  Workload workload;
  // These are the most tokens of a pass over a task, and the most memory that a
  // task takes beside the workspace.
  int64_t task_tokens = 0, task_bytes = 0;
  // Is true if the batch is chosen, and so grows to the number of ranks.
  bool batch_is_open;
  // Is true if a chosen packing ratio leaves much of each row empty.
  bool has_loose_rows;
  // Is true if the job's own spec does not say whether to shard the weights.
  bool sharding_is_open;

 private:
  int64_t NeededBytes() const;
  // Adds the teacher and the starting model, if they run beside the job's own.
  void AddFrozenModels(int micro_batch, MemoryUse& use) const;
  int64_t PassingBytes(const Parameters& parameters, const WeightBytes& stored,
                       int64_t copied_state) const;
  MemoryUse UseWith(int micro_batch) const;
  int64_t TrainingWorkspaceBytes(int micro_batch) const;
  int64_t ActivationBytes(int micro_batch) const;
};

// Fails if a job cannot fit whatever its data, which need not be loaded.
absl::Status CheckModelFits(const Job& job, std::optional<Capacity> capacity);

}  // namespace traind

#endif  // WORKER_PLAN_MEMORY_PLAN_H_
