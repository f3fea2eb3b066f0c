#ifndef WORKER_MODEL_WEIGHT_STORE_H_
#define WORKER_MODEL_WEIGHT_STORE_H_

#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"
#include "common/base/status.h"
#include "worker/device/phase_clock.h"
#include "worker/dist/process_group.h"
#include "worker/model/parameters.h"

namespace traind {

// Says what a pass does with a group of parameters.
enum class WeightUse {
  // It reads the values.
  kForward,
  // It reads the values, and writes all gradients for the last time.
  kBackward,
  // It reads the values of the embeddings as those of a tied head, and writes
  // some of their gradients. A kLookupBackward follows.
  kTiedHeadBackward,
  // It adds to some gradients for the last time, and reads no values.
  kLookupBackward,
};

// The bytes that a store holds on one rank.
struct WeightBytes {
  int64_t frozen = 0;
  int64_t trained = 0;
  int64_t master = 0;
  int64_t gradients = 0;
  // Counts the room for the whole values and gradients of the groups in use.
  int64_t gathered = 0;
};

using TensorVisitor = absl::FunctionRef<absl::Status(const at::Tensor&)>;

// Decides where a model's weights and gradients live, and moves them between
// the ranks. The communication overlaps with the passes, and on a GPU the host
// never waits for it. All ranks call the methods of a step in this order:
//
//   BeginStep
//   for each micro-batch: BeginMicroBatch, then the passes' Acquire and Release
//   FinishGradients
//   (the optimizer updates this rank's shard)
//   FinishUpdate
//
// With sharded weights every pass communicates, so all ranks must run the same
// passes, also outside a step. A rank without data runs TokenBatch::Filler.
class WeightStore {
 public:
  // Selects the values that the passes use, or the most precise that there are.
  enum class Form { kComputed, kPrecise };

  virtual ~WeightStore() = default;

  // Returns what Allocate would take for these parameters.
  virtual WeightBytes CountBytes(const Parameters& parameters) const = 0;
  // Gives the declared parameters their memory, which starts as zeros. It comes
  // before all methods below, and `parameters` must outlive them.
  virtual void Allocate(Parameters& parameters, c10::Device device) = 0;

  // Makes one of Parameters::groups usable until its Release. A pass holds one
  // group at a time. A forward pass takes them in order, and a backward pass in
  // reverse. None of these three calls can fail: FinishGradients and
  // Synchronize report what went wrong.
  virtual void Acquire(const ParameterGroup& group, WeightUse use) = 0;
  // Says that the pass will soon read the values of another group.
  virtual void Prefetch(const ParameterGroup& /*group*/) {}
  virtual void Release(const ParameterGroup& group, WeightUse use) = 0;

  // Starts a step in which this rank runs `micro_batches` micro-batches. That
  // may be none, unless the weights are sharded. Until FinishGradients, waits
  // for other ranks count on `clock`.
  virtual void BeginStep(int micro_batches, PhaseClock& clock) = 0;
  // Returns TrainOptions::accumulate for the micro-batch.
  virtual bool BeginMicroBatch() = 0;
  // Leaves the sum of all ranks' gradients in this rank's shard.
  virtual absl::Status FinishGradients() = 0;
  // Follows the optimizer's update of this rank's shard.
  virtual void FinishUpdate() = 0;

  // Waits until all values are up to date. Code that reads or assigns
  // parameters outside a pass must call this first.
  virtual absl::Status Synchronize() = 0;
  // Gives `visit` each trained parameter's whole tensor in order, which is
  // valid only during that call. All ranks call it between steps, and it may
  // overwrite the gradients.
  virtual absl::Status VisitWeights(Form form, TensorVisitor visit) = 0;
};

// Returns the store for a layout. The groups must outlive it. They may be null
// if there is one rank whose weights are not sharded, or if the store only
// counts bytes.
std::unique_ptr<WeightStore> CreateWeightStore(const Parameters::Layout& layout,
                                               DeviceMesh mesh = {});

// CreateWeightStore chooses between these two.
std::unique_ptr<WeightStore> CreateReplicatedWeightStore(
    const Parameters::Layout& layout, ProcessGroup* group);
std::unique_ptr<WeightStore> CreateShardedWeightStore(
    const Parameters::Layout& layout, DeviceMesh mesh);

// Returns the bytes of the shards or buckets that a rank always holds.
WeightBytes CountLastingBytes(const Parameters& parameters,
                              const Parameters::Layout& layout);

}  // namespace traind

#endif  // WORKER_MODEL_WEIGHT_STORE_H_
