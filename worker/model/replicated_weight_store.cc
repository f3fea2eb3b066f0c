// The store in which every rank holds all values and gradients, as under DDP.
// With several shards it works as ZeRO stage 1 does: the gradients are
// reduce-scattered, and the updated values are all-gathered.

#include <algorithm>
#include <span>
#include <utility>

#include "worker/model/weight_store.h"

namespace traind {
namespace {

class ReplicatedWeightStore : public WeightStore {
 public:
  ReplicatedWeightStore(const Parameters::Layout& layout, ProcessGroup* group)
      : layout_(layout), group_(group) {}

  WeightBytes CountBytes(const Parameters& parameters) const override {
    return CountLastingBytes(parameters, layout_);
  }

  void Allocate(Parameters& parameters, c10::Device device) override {
    parameters.Allocate(device, layout_);
    parameters_ = &parameters;
  }

  // A layer waits only for its own buckets, while later ones still arrive.
  void Acquire(const ParameterGroup& group, WeightUse /*use*/) override {
    if (!sharded() || group_->pending_all_gathers() == 0) return;
    const int64_t end = FirstBlockFrom(group.end);
    const int later = std::ranges::count_if(
        parameters_->buckets(),
        [&](const Bucket& bucket) { return bucket.first_block >= end; });
    const int due = group_->pending_all_gathers() - later;
    if (due <= 0) return;
    if (clock_ != nullptr) clock_->Enter(PhaseClock::kReduce);
    status_.Update(group_->FinishAllGathers(due));
  }

  // A bucket is summed as soon as the last micro-batch is done with it.
  void Release(const ParameterGroup& group, WeightUse use) override {
    if (micro_batches_left_ == 0 &&
        (use == WeightUse::kBackward || use == WeightUse::kLookupBackward))
      StartReducesFrom(FirstBlockFrom(group.begin));
  }

  void BeginStep(int micro_batches, PhaseClock& clock) override {
    clock_ = &clock;
    micro_batches_left_ = micro_batches;
    has_gradients_ = false;
    if (group_ != nullptr) unreduced_ = parameters_->buckets();
    if (micro_batches > 0) return;
    clock.Enter(PhaseClock::kBackward);
    for (const Bucket& bucket : parameters_->buckets())
      bucket.gradients.zero_();
  }

  bool BeginMicroBatch() override {
    --micro_batches_left_;
    return std::exchange(has_gradients_, true);
  }

  absl::Status FinishGradients() override {
    std::exchange(clock_, nullptr)->Enter(PhaseClock::kReduce);
    // A rank without a micro-batch has acquired nothing, and the optimizer must
    // not write to values that are still arriving.
    RETURN_IF_ERROR(Synchronize());
    StartReducesFrom(0);
    return group_ != nullptr ? group_->FinishReduces() : absl::OkStatus();
  }

  void FinishUpdate() override {
    if (!sharded()) return;
    for (const Bucket& bucket : parameters_->buckets())
      group_->StartAllGatherShards(bucket.values);
  }

  absl::Status Synchronize() override {
    if (sharded() && group_->pending_all_gathers() > 0)
      status_.Update(group_->FinishAllGathers(group_->pending_all_gathers()));
    return status_;
  }

  absl::Status VisitWeights(Form form, TensorVisitor visit) override {
    RETURN_IF_ERROR(Synchronize());
    const bool master =
        form == Form::kPrecise && layout_.precision == Precision::kBf16Mixed;
    if (master) RETURN_IF_ERROR(GatherMasterWeights());
    for (const Parameter& parameter : parameters_->all())
      RETURN_IF_ERROR(visit(master ? parameter.gradient : parameter.value));
    return absl::OkStatus();
  }

 private:
  // The gradients are the only fp32 tensors with room for all master weights.
  absl::Status GatherMasterWeights() {
    for (const Bucket& bucket : parameters_->buckets())
      bucket.own_gradients.copy_(bucket.master);
    if (!sharded()) return absl::OkStatus();
    return group_->AllGatherShards(parameters_->OfBuckets(&Bucket::gradients));
  }

  bool sharded() const { return layout_.sharded && group_ != nullptr; }

  // Returns where the trained parameters from this index on begin.
  int64_t FirstBlockFrom(int index) const {
    const auto next = std::ranges::lower_bound(parameters_->all(), index, {},
                                               &Parameter::index);
    return next == parameters_->all().end() ? parameters_->blocks()
                                            : next->first_block;
  }

  // All ranks take the buckets from the last to the first, so that their
  // collectives match.
  void StartReducesFrom(int64_t block) {
    while (!unreduced_.empty() && unreduced_.back().first_block >= block) {
      group_->StartReduce(unreduced_.back().gradients, sharded());
      unreduced_ = unreduced_.first(unreduced_.size() - 1);
    }
  }

  const Parameters::Layout layout_;
  ProcessGroup* const group_;
  const Parameters* parameters_ = nullptr;
  // Holds the first failure of an all-gather.
  absl::Status status_;

  // These describe the step that is under way.
  PhaseClock* clock_ = nullptr;
  int micro_batches_left_ = 0;
  bool has_gradients_ = false;
  std::span<const Bucket> unreduced_;
};

}  // namespace

std::unique_ptr<WeightStore> CreateReplicatedWeightStore(
    const Parameters::Layout& layout, ProcessGroup* group) {
  return std::make_unique<ReplicatedWeightStore>(layout, group);
}

}  // namespace traind
