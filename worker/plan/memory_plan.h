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
#include "worker/packing/planner.h"

namespace traind {

// Of one rank.
Parameters::Layout LayoutFor(const v1::JobSpec& spec,
                             const std::string& weight_type, int rank);

// The memory that a job may count on. It is not what is free at the moment, so
// that every start decides alike.
struct Capacity {
  // None if the spec is for a GPU, and the driver does not tell that one's
  // memory. `sharers` ranks, of any jobs, may use it at once.
  static std::optional<Capacity> Here(const v1::JobSpec& spec, int gpu = 0,
                                      int sharers = 1);
  // The least that a rank may get from a coordinator with this many slots.
  static std::optional<Capacity> OfSmallestSlot(const v1::JobSpec& spec,
                                                int slots);

  int64_t bytes;
  // All ranks draw on it, and not each on its own.
  bool shared = false;
  // Of the host's, for the paged state of a rank on a GPU.
  std::optional<int64_t> host_bytes;
  // Of a GPU. `bytes` is the share of one.
  int sharers = 1;
  // With more ranks than this, each would have less.
  std::optional<int> most_ranks;
};

// How many of a coordinator's slots have this GPU, as slot i has GPU i modulo
// their number.
int SlotsOfGpu(int gpu, int slots);

// The sizes of a job's batches.
struct Workload {
  // From the first of the job's `steps`.
  static Workload Of(const Job& job, const PlanOptions& packing, int64_t steps);

  int MostRows() const;
  int64_t MostTokens(size_t micro_batch, int max_seq_len) const;

  // For each rank in each step, its rows' tokens.
  std::vector<std::vector<int>> shares;
  // Of the largest held-out set that a rank evaluates.
  int64_t held_out_tokens = 0;
  // Tokens a sample.
  double mean_length = 1e9;
  // Of the whole job.
  int64_t steps = 0;
};

// A rank's, at its peak.
struct MemoryUse {
  int64_t peak() const {
    return weights + gradients + optimizer + activations + other;
  }

  // With master weights.
  int64_t weights = 0;
  int64_t gradients = 0;
  int64_t optimizer = 0;
  int64_t activations = 0;
  // The libraries, the tokenizer, and what loading and saving take.
  int64_t other = 0;
  // The part of the peak that gives way when memory is short.
  int64_t yielding = 0;
  // On CUDA: the paged state, all of which may move to the host.
  int64_t paged = 0;
  // On a CPU: the part of `weights` that is packed copies of frozen ones.
  int64_t packed = 0;
};

// How much paged state a rank's GPU can hold beside all else. More would
// oversubscribe the card, which can hang it.
struct StateBudget {
  // Lowers `paging.resident_limit`, so that the rest of the state streams.
  // `room` is the pager's, once the weights, the gradients and the workspace
  // are allocated.
  void Limit(int64_t room, v1::TrainerSpec& trainer) const;

  // Only to a paged optimizer on a GPU. If not, Limit changes nothing.
  bool applies = false;
  // What the rank has yet to allocate at that point.
  int64_t later_bytes = 0;
  // What all else leaves of the rank's share of the GPU, if that is known.
  std::optional<int64_t> spare_bytes;
};

// Works out what a job takes, without allocating it.
struct MemoryPlan {
  MemoryPlan(const Job& job, std::optional<Capacity> capacity,
             Workload workload);

  // The spec's; else as many rows as make products efficient, and fit.
  int MicroBatch() const;
  MemoryUse Use() const { return UseWith(MicroBatch()); }
  std::optional<int64_t> BytesOfRank() const;
  // What must be on the host, as the GPU has no room or no leave for it.
  int64_t HostBytes() const;
  StateBudget BudgetForState(int micro_batch) const;
  // True if the capacity is unknown.
  bool Fits() const;
  // The smallest sets of changes with which the job would fit, each as `--set`
  // takes them.
  std::vector<std::vector<std::string>> Remedies() const;
  // What a rank needs and has, if it does not fit.
  std::string Shortage() const;
  // Unless it fits, an error that has the remedies.
  absl::Status Check() const;

  Architecture architecture;
  std::string weight_type;
  int64_t tokenizer_bytes;
  // Of the adapter that the job starts from.
  std::optional<Lora> adapter;
  v1::JobSpec spec;
  std::optional<Capacity> capacity;
  Workload workload;

 private:
  MemoryUse UseWith(int micro_batch) const;
  int64_t TrainingWorkspaceBytes(int micro_batch) const;
  int64_t ActivationBytes(int micro_batch) const;
};

// Fails if a job cannot fit whatever its data, which need not be loaded.
absl::Status CheckModelFits(const Job& job, std::optional<Capacity> capacity);

}  // namespace traind

#endif  // WORKER_PLAN_MEMORY_PLAN_H_
