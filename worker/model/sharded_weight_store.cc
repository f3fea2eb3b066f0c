// The store in which a rank holds only its shard of the values and gradients,
// as under FSDP or ZeRO stage 3. A group's values are all-gathered before each
// use, and its gradients are reduce-scattered after each micro-batch. If
// several ranks hold the same shard, as under HSDP, they sum its gradients once
// in a step.
//
// What it starts and waits for depends only on the order of its calls, so the
// ranks' collectives match.

#include <algorithm>
#include <deque>
#include <map>
#include <utility>
#include <vector>

#include "kernels/portable.h"
#include "worker/device/memory.h"
#include "worker/model/gather_plan.h"
#include "worker/model/weight_store.h"

namespace traind {
namespace {

using kernels::kBlockSize;

// Holds the state of one ParameterGroup.
struct Unit {
  GatherPlan::Place place;
  // Lists all buckets, of which at most one is trained.
  std::vector<const Bucket*> buckets;
  const Bucket* trained = nullptr;
  // Holds the parts of the trained bucket's gradients that no parameter has.
  std::vector<at::Tensor> padding;
  // Is true once the shard holds gradients of the current step.
  bool has_gradients = false;
};

// Describes a reduce-scatter that is under way.
struct Reduction {
  Unit* unit;
  // Is true if the step adds nothing more to the unit's gradients.
  bool is_last;
};

// Returns the part of a whole flat tensor that this rank holds.
at::Tensor OwnPart(const Bucket& bucket, const at::Tensor& whole) {
  const int64_t width = whole.numel() / bucket.shape.blocks;
  return whole.narrow(0, bucket.own.first * width, bucket.own.count * width);
}

class ShardedWeightStore : public WeightStore {
 public:
  ShardedWeightStore(const Parameters::Layout& layout, DeviceMesh mesh)
      : layout_(layout), mesh_(mesh) {}

  WeightBytes CountBytes(const Parameters& parameters) const override {
    WeightBytes bytes = CountLastingBytes(parameters, layout_);
    bytes.gathered = GatherPlan(parameters, layout_).bytes;
    return bytes;
  }

  void Allocate(Parameters& parameters, c10::Device device) override {
    TORCH_CHECK(layout_.sharded && mesh_.shards->ranks() == layout_.shards);
    const GatherPlan plan(parameters, layout_);
    const at::Tensor memory = LargeZeros(plan.bytes, at::kByte, device);
    std::vector<Parameters::Room> rooms;
    rooms.reserve(plan.buckets.size());
    for (const auto& [values, gradients] : plan.buckets) {
      rooms.push_back({memory.narrow(0, values.first, values.count),
                       memory.narrow(0, gradients.first, gradients.count)});
    }
    parameters.Allocate(device, layout_, rooms);
    parameters_ = &parameters;
    for (size_t i = 0; i < plan.groups.size(); ++i)
      units_[parameters.groups()[i].begin].place = plan.groups[i];
    for (const Bucket& bucket : parameters.frozen_buckets())
      UnitOf(bucket.shape.range).buckets.push_back(&bucket);
    for (const Bucket& bucket : parameters.buckets()) {
      Unit& unit = UnitOf(bucket.shape.range);
      unit.buckets.push_back(&bucket);
      unit.trained = &bucket;
      unit.padding = PaddingOf(bucket);
    }
  }

  void Acquire(const ParameterGroup& group, WeightUse use) override {
    Unit& unit = UnitOf(group);
    held_ = {};
    if (use != WeightUse::kLookupBackward) {
      StartGather(unit);
      while (std::ranges::count(arriving_, &unit) > 0) FinishOldestGather();
      held_.values = unit.place.values;
    }
    if (use == WeightUse::kForward || unit.trained == nullptr) return;
    Vacate(unit.place.gradients);
    held_.gradients = unit.place.gradients;
    // Other groups have used this memory, so what the pass will not write must
    // be cleared.
    if (use != WeightUse::kBackward) {
      unit.trained->gradients.zero_();
      return;
    }
    for (const at::Tensor& padding : unit.padding) padding.zero_();
  }

  void Prefetch(const ParameterGroup& group) override {
    Unit& unit = UnitOf(group);
    if (!unit.place.values.Overlaps(held_.values) &&
        !unit.place.values.Overlaps(held_.gradients))
      StartGather(unit);
  }

  void Release(const ParameterGroup& group, WeightUse use) override {
    Unit& unit = UnitOf(group);
    held_ = {};
    if (use == WeightUse::kForward || unit.trained == nullptr) return;
    mesh_.shards->StartReduce(unit.trained->gradients, /*to_shards=*/true);
    reducing_.push_back({&unit, micro_batches_left_ == 0 &&
                                    use != WeightUse::kTiedHeadBackward});
  }

  void BeginStep(int micro_batches, PhaseClock& clock) override {
    TORCH_CHECK(micro_batches > 0);
    clock_ = &clock;
    micro_batches_left_ = micro_batches;
    for (auto& [begin, unit] : units_) unit.has_gradients = false;
  }

  // Each micro-batch's gradients go to the shards, and are added up there.
  bool BeginMicroBatch() override {
    --micro_batches_left_;
    return false;
  }

  absl::Status FinishGradients() override {
    TimeAWait();
    clock_ = nullptr;
    while (!reducing_.empty()) FinishOldestReduction();
    if (mesh_.replicas != nullptr)
      status_.Update(mesh_.replicas->FinishReduces());
    return Synchronize();
  }

  // FinishGradients has already dropped the gathered values.
  void FinishUpdate() override {}

  // The caller may change the shards next, so it drops the gathered values.
  absl::Status Synchronize() override {
    while (!arriving_.empty()) FinishOldestGather();
    gathered_.clear();
    return status_;
  }

  absl::Status VisitWeights(Form form, TensorVisitor visit) override {
    RETURN_IF_ERROR(Synchronize());
    for (const Bucket& bucket : parameters_->buckets()) {
      // The gradients are the only fp32 tensors with room for master weights.
      const bool master = form == Form::kPrecise && bucket.master.defined();
      const at::Tensor& whole = master ? bucket.gradients : bucket.values;
      OwnPart(bucket, whole).copy_(master ? bucket.master : bucket.own_values);
      RETURN_IF_ERROR(mesh_.shards->AllGatherShards({whole}));
      for (const Parameter* member :
           parameters_->MembersOf(bucket.shape, layout_))
        RETURN_IF_ERROR(visit(master ? member->gradient : member->value));
    }
    return absl::OkStatus();
  }

 private:
  Unit& UnitOf(const ParameterGroup& group) { return units_.at(group.begin); }

  std::vector<at::Tensor> PaddingOf(const Bucket& bucket) const {
    std::vector<at::Tensor> padding;
    int64_t end_of_previous = 0;
    const auto add_up_to = [&](int64_t end) {
      if (end > end_of_previous)
        padding.push_back(bucket.gradients.slice(0, end_of_previous, end));
    };
    for (const Parameter* member :
         parameters_->MembersOf(bucket.shape, layout_)) {
      const int64_t first =
          (member->first_block - bucket.first_block) * kBlockSize;
      add_up_to(first);
      end_of_previous = first + member->elements();
    }
    add_up_to(bucket.gradients.numel());
    return padding;
  }

  void TimeAWait() {
    if (clock_ != nullptr) clock_->Enter(PhaseClock::kReduce);
  }

  // Waits for the collectives that use this memory, and forgets the values that
  // it holds.
  void Vacate(const ByteRange& range) {
    const auto holds_gradients = [&](const Reduction& reduction) {
      return reduction.unit->place.gradients.Overlaps(range);
    };
    const auto holds_values = [&](const Unit* unit) {
      return unit->place.values.Overlaps(range);
    };
    while (std::ranges::any_of(reducing_, holds_gradients))
      FinishOldestReduction();
    while (std::ranges::any_of(arriving_, holds_values)) FinishOldestGather();
    std::erase_if(gathered_, holds_values);
  }

  void StartGather(Unit& unit) {
    if (std::ranges::count(gathered_, &unit) > 0) return;
    Vacate(unit.place.values);
    for (const Bucket* bucket : unit.buckets) {
      OwnPart(*bucket, bucket->values).copy_(bucket->own_values);
      mesh_.shards->StartAllGatherShards(bucket->values);
    }
    gathered_.push_back(&unit);
    arriving_.push_back(&unit);
  }

  void FinishOldestGather() {
    TimeAWait();
    status_.Update(
        mesh_.shards->FinishAllGathers(arriving_.front()->buckets.size()));
    arriving_.pop_front();
  }

  void FinishOldestReduction() {
    TimeAWait();
    const auto [unit, is_last] = reducing_.front();
    reducing_.pop_front();
    status_.Update(mesh_.shards->FinishReduces(/*count=*/1));
    const Bucket& bucket = *unit->trained;
    const at::Tensor sum = OwnPart(bucket, bucket.gradients);
    std::exchange(unit->has_gradients, true) ? bucket.own_gradients.add_(sum)
                                             : bucket.own_gradients.copy_(sum);
    if (is_last && mesh_.replicas != nullptr)
      mesh_.replicas->StartReduce(bucket.own_gradients, /*to_shards=*/false);
  }

  const Parameters::Layout layout_;
  const DeviceMesh mesh_;
  const Parameters* parameters_ = nullptr;
  // Its keys are the groups' `begin`.
  std::map<int, Unit> units_;
  // Holds the first failure of a collective.
  absl::Status status_;

  // Lists the units whose values are in place, or will be once they are no
  // longer `arriving_`. The two queues have their oldest entry first.
  std::vector<const Unit*> gathered_;
  std::deque<const Unit*> arriving_;
  std::deque<Reduction> reducing_;
  // Is the memory that the acquired group uses.
  GatherPlan::Place held_;

  // These describe the step that is under way.
  PhaseClock* clock_ = nullptr;
  int micro_batches_left_ = 0;
};

}  // namespace

std::unique_ptr<WeightStore> CreateShardedWeightStore(
    const Parameters::Layout& layout, DeviceMesh mesh) {
  return std::make_unique<ShardedWeightStore>(layout, mesh);
}

}  // namespace traind
