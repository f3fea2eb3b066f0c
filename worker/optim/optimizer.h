#ifndef WORKER_OPTIM_OPTIMIZER_H_
#define WORKER_OPTIM_OPTIMIZER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/base/status.h"
#include "common/fs/file.h"
#include "traind/v1/spec.pb.h"
#include "worker/device/device.h"
#include "worker/dist/process_group.h"
#include "worker/model/parameters.h"
#include "worker/optim/block_sums.h"
#include "worker/optim/state_store.h"
#include "worker/optim/trust_ratio.h"
#include "worker/optim/update_rule.h"

namespace traind {

// Updates this rank's shard of the parameters with any of the optimizer types.
// With shards, all ranks must make the same calls, and get the same answers.
// The WeightStore carries the new values to the other ranks.
class Optimizer {
 public:
  // Each of these must outlive the optimizer.
  struct Context {
    const Parameters& parameters;
    Device& device;
    // Is the group of ranks that hold the shards, or null if there are none.
    ProcessGroup* shards = nullptr;
  };

  // Holds what the optimizer remembers besides the state of its blocks.
  struct Progress {
    int64_t steps = 0;
    // Holds each tensor's recent gradient norms, for percentile clipping.
    std::vector<std::vector<double>> norm_histories;
  };

  // Consecutive blocks of one tensor's state or master weights.
  struct Blocks {
    int tensor;
    bool master;
    int64_t first, count;
    // Points into the device's memory.
    char* memory;
  };

  // Reads `optimizer` and `paging` of a complete spec. On a CPU, paged state
  // lives in `paging_folder`.
  static absl::StatusOr<std::unique_ptr<Optimizer>> Create(
      const v1::TrainerSpec& trainer, const Context& context,
      const Path& paging_folder);

  // Returns the size of the state of this parameter, over all shards.
  static int64_t StateBytes(const v1::OptimizerSpec& spec,
                            const Parameter& parameter);
  // Returns the size of the sums from which each rank takes norms.
  static int64_t NormBytes(const v1::OptimizerSpec& spec,
                           const Parameters& parameters);

  // Returns the norm of all gradients together, as a double on the device. It
  // is not finite if any of them is not. This and Step read only the shard's
  // gradients.
  absl::StatusOr<at::Tensor> MeasureGradients();

  // Follows MeasureGradients. It takes the gradients as multiplied by
  // `gradient_scale`, which is one number on the device, and leaves them as
  // they are. Only LAMB, LARS and percentile clipping make the host wait.
  //
  // A scale that is not a number changes no weight and no state. The caller
  // must then call UncountStep, once it has learned so.
  absl::Status Step(double learning_rate, const at::Tensor& gradient_scale);
  void UncountStep() { --progress_.steps; }

  // These return the size of this rank's state, without master weights.
  int64_t state_bytes() const { return state_bytes_; }
  int64_t resident_state_bytes() const { return store_->resident_bytes(); }
  // Returns how many values the state has for each weight, such as 2 for Adam.
  int states() const { return layout_.states; }

  // These serve saving and loading; see state_file.h.
  const Context& context() const { return context_; }
  const UpdateRule& rule() const { return rule_; }
  Progress& progress() { return progress_; }
  bool IsQuantized(int tensor) const;
  int64_t BlockBytes(int tensor, bool master) const;
  absl::Status VisitBlocks(
      StateStore::Access access,
      absl::FunctionRef<absl::Status(const Blocks&)> visit);

 private:
  Optimizer(const v1::OptimizerSpec& spec, const Context& context);

  kernels::Segment SegmentOf(const StateStore::Run& run) const;
  absl::Status AdaptToNorms(double gradient_scale,
                            std::vector<TensorOrder>& orders);
  // A `gradient_scale` on the device replaces those of the orders.
  absl::Status RunPass(const std::vector<TensorOrder>& orders, bool trial,
                       const at::Tensor& gradient_scale = {});
  absl::StatusOr<TrialNorms> Try(const std::vector<TensorOrder>& orders);

  const Context context_;
  const UpdateRule rule_;
  const kernels::StateLayout layout_;
  const bool quantizes_;
  Progress progress_;
  // The first sums the squares of the gradients, and of the weights in a trial
  // pass. The second sums those of a trial's updates.
  BlockSums sums_;
  std::optional<BlockSums> update_sums_;
  // Holds what MeasureGradients last took from `sums_`.
  at::Tensor gradient_squares_;
  // Its array i holds the state of this rank's blocks of tensor i.
  std::unique_ptr<StateStore> store_;
  int64_t state_bytes_ = 0;
};

}  // namespace traind

#endif  // WORKER_OPTIM_OPTIMIZER_H_
