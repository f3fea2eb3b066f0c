#ifndef WORKER_MODEL_WEIGHT_STORE_H_
#define WORKER_MODEL_WEIGHT_STORE_H_

#include <cstdint>
#include <memory>

#include "common/base/status.h"
#include "worker/device/phase_clock.h"
#include "worker/dist/process_group.h"
#include "worker/model/parameters.h"

namespace traind {

// Names the parameters that a pass uses together: the embeddings, one decoder
// layer, or the final norm with the head. They are those whose
// Parameter::index is at least `begin` and below `end`. A tied head also
// uses the embeddings, so a store must keep those for the whole pass.
struct ParameterGroup {
  int begin;
  int end;
};

enum class PassDirection { kForward, kBackward };

// The bytes that a store holds on one rank.
struct WeightBytes {
  int64_t frozen = 0;
  int64_t trained = 0;
  int64_t master = 0;
  int64_t gradients = 0;
};

// Decides where a model's weights and gradients live, and moves them between
// the ranks. The communication overlaps with the passes, and on a GPU the host
// never waits for it. All ranks call the methods of a step in this order:
//
//   BeginStep
//   for each micro-batch: BeginMicroBatch, then the passes' Acquire and Release
//   FinishGradients
//   (the optimizer updates this rank's shard)
//   FinishUpdate
class WeightStore {
 public:
  virtual ~WeightStore() = default;

  // Returns what Allocate would take for these parameters.
  virtual WeightBytes CountBytes(const Parameters& parameters) const = 0;
  // Gives the declared parameters their memory, which starts as zeros. It comes
  // before all methods below, and `parameters` must outlive them.
  virtual void Allocate(Parameters& parameters, c10::Device device) = 0;

  // Makes the group's values valid until its Release. A forward pass takes the
  // groups in order, and a backward pass in reverse. Neither call can fail:
  // FinishGradients and Synchronize report what went wrong.
  virtual void Acquire(const ParameterGroup& group) = 0;
  // With kBackward, the pass adds nothing more to the group's gradients.
  virtual void Release(const ParameterGroup& group,
                       PassDirection direction) = 0;

  // Starts a step in which this rank runs `micro_batches` micro-batches, which
  // may be none. Until FinishGradients, waits for other ranks count on `clock`.
  virtual void BeginStep(int micro_batches, PhaseClock& clock) = 0;
  virtual void BeginMicroBatch() = 0;
  // Leaves the sum of all ranks' gradients in this rank's shard.
  virtual absl::Status FinishGradients() = 0;
  // Starts to send the updated shard to the other ranks.
  virtual void FinishUpdate() = 0;

  // Waits until all values are up to date. Code that reads or writes
  // Parameter::value outside a pass must call this first.
  virtual absl::Status Synchronize() = 0;
  // Returns all trained parameters in the most precise form that there is. All
  // ranks call it. It may overwrite the gradients, and the result is valid
  // until they change.
  virtual absl::StatusOr<NamedTensors> GatherWeights() = 0;
};

// Returns the store for a layout. `group` may be null if there is one rank, or
// if the store only counts bytes. Otherwise it must outlive the store.
//
// Today there is one kind. Every rank holds all values and gradients, and only
// the master weights are sharded.
std::unique_ptr<WeightStore> CreateWeightStore(const Parameters::Layout& layout,
                                               ProcessGroup* group = nullptr);

}  // namespace traind

#endif  // WORKER_MODEL_WEIGHT_STORE_H_
