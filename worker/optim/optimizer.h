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

// Any of the optimizer types, on this rank's shard of the parameters. With
// shards, all ranks must make the same calls, and get the same answers.
class Optimizer {
 public:
  // Each must outlive the optimizer.
  struct Context {
    const Parameters& parameters;
    Device& device;
    // The ranks that hold the parameters' shards; null if they have none.
    ProcessGroup* shards = nullptr;
  };

  // What it remembers besides its blocks.
  struct Progress {
    int64_t steps = 0;
    // By tensor; each is empty without percentile clipping.
    std::vector<std::vector<double>> norm_histories;
  };

  // Consecutive blocks of one tensor's state or master weights.
  struct Blocks {
    int tensor;
    bool master;
    int64_t first, count;
    // The device's.
    char* memory;
  };

  // Reads `optimizer` and `paging` of a complete spec. On a CPU, paged state
  // lives in `paging_folder`.
  static absl::StatusOr<std::unique_ptr<Optimizer>> Create(
      const v1::TrainerSpec& trainer, const Context& context,
      const Path& paging_folder);

  // The state that this parameter would have, over all shards.
  static int64_t StateBytes(const v1::OptimizerSpec& spec,
                            const Parameter& parameter);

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

  // Step only begins to gather the other ranks' new values. After this call,
  // the device's later work sees those of the parameters that start before
  // `end_block`. Nothing may use a value until then.
  absl::Status AwaitWeights(int64_t end_block);
  absl::Status AwaitWeights() {
    return AwaitWeights(context_.parameters.blocks());
  }

  // All parameters, in the most precise form that there is. It may overwrite
  // the gradients, and the result is valid until they change.
  absl::StatusOr<NamedTensors> GatherWeights();

  // This rank's, without master weights.
  int64_t state_bytes() const { return state_bytes_; }
  int64_t resident_state_bytes() const { return store_->resident_bytes(); }
  // Each takes 4 bytes a parameter in fp32.
  int states() const { return layout_.states; }

  // For saving and loading; see state_file.h.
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
  // For the gradients, and for a trial's parameters; and for its updates.
  BlockSums sums_;
  std::optional<BlockSums> update_sums_;
  // What MeasureGradients last took from `sums_`.
  at::Tensor gradient_squares_;
  // Array i is tensor i's own blocks.
  std::unique_ptr<StateStore> store_;
  int64_t state_bytes_ = 0;
};

}  // namespace traind

#endif  // WORKER_OPTIM_OPTIMIZER_H_
