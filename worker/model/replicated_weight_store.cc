// The store in which every rank holds all values and gradients, as under DDP.
// With several shards it works as ZeRO stage 1 does: the gradients are
// reduce-scattered, and the updated values are all-gathered.

#include <algorithm>
#include <span>
#include <utility>

#include "kernels/portable.h"
#include "worker/model/weight_store.h"

namespace traind {
namespace {

using kernels::kBlockSize;

class ReplicatedWeightStore : public WeightStore {
 public:
  ReplicatedWeightStore(const Parameters::Layout& layout, ProcessGroup* group)
      : layout_(layout), group_(group) {}

  WeightBytes CountBytes(const Parameters& parameters) const override {
    WeightBytes bytes;
    for (const Parameter& parameter : parameters.frozen()) {
      bytes.frozen +=
          parameter.elements() * c10::elementSize(layout_.TypeOf(parameter));
    }
    const int64_t trained = CountElements(parameters.all());
    bytes.trained = trained * c10::elementSize(layout_.compute_type());
    bytes.gradients = trained * sizeof(float);
    if (layout_.precision == Precision::kBf16Mixed)
      bytes.master = bytes.gradients / layout_.shards;
    return bytes;
  }

  void Allocate(Parameters& parameters, c10::Device device) override {
    parameters.Allocate(device, layout_);
    parameters_ = &parameters;
  }

  // A layer waits only for its own buckets, while later ones still arrive.
  void Acquire(const ParameterGroup& group) override {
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
  void Release(const ParameterGroup& group, PassDirection direction) override {
    if (direction == PassDirection::kBackward && micro_batches_left_ == 0)
      StartReducesFrom(FirstBlockFrom(group.begin));
  }

  void BeginStep(int micro_batches, PhaseClock& clock) override {
    clock_ = &clock;
    micro_batches_left_ = micro_batches;
    if (group_ != nullptr) unreduced_ = parameters_->buckets();
    if (micro_batches > 0) return;
    clock.Enter(PhaseClock::kBackward);
    for (const Bucket& bucket : parameters_->buckets())
      bucket.gradients.zero_();
  }

  void BeginMicroBatch() override { --micro_batches_left_; }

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

  absl::StatusOr<NamedTensors> GatherWeights() override {
    RETURN_IF_ERROR(Synchronize());
    if (layout_.precision != Precision::kBf16Mixed)
      return parameters_->Named(&Parameter::value);
    // The gradients are the only fp32 tensors with room for all master weights.
    for (const Bucket& bucket : parameters_->buckets()) {
      bucket.gradients
          .narrow(0, bucket.own.first * kBlockSize,
                  bucket.own.count * kBlockSize)
          .copy_(bucket.master);
    }
    if (sharded()) {
      RETURN_IF_ERROR(
          group_->AllGatherShards(parameters_->OfBuckets(&Bucket::gradients)));
    }
    return parameters_->Named(&Parameter::gradient);
  }

 private:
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
  std::span<const Bucket> unreduced_;
};

}  // namespace

std::unique_ptr<WeightStore> CreateWeightStore(const Parameters::Layout& layout,
                                               ProcessGroup* group) {
  return std::make_unique<ReplicatedWeightStore>(layout, group);
}

}  // namespace traind
