#include "worker/model/frozen_model.h"

#include <ATen/ops/empty.h>

#include <utility>

#include "absl/crc/crc32c.h"
#include "common/job/output_folder.h"
#include "worker/model/weights.h"

namespace traind {
namespace {

// Returns all that this rank holds of the trained weights.
std::vector<at::Tensor> HeldValues(const Parameters& parameters) {
  return parameters.OfBuckets(parameters.layout().shard_weights
                                  ? &Bucket::own_values
                                  : &Bucket::values);
}

}  // namespace

FrozenShape::FrozenShape(Architecture model, Parameters::Layout training)
    : architecture(std::move(model)), layout(training) {
  architecture.frozen = true;
  if (layout.precision == Precision::kBf16Mixed)
    layout.precision = Precision::kBf16;
  if (layout.shard_weights) return;
  layout.shard = 0;
  layout.shards = 1;
  layout.sharded = false;
}

FrozenShape FrozenShape::Of(const ModelSource& source,
                            Parameters::Layout training) {
  Architecture model = source.architecture;
  model.lora = source.adapter && model.frozen ? source.adapter->lora : Lora();
  // The sums of a merge, and new rows, are more precise than the stored
  // weights.
  if (!model.frozen &&
      (source.adapter || source.stored_vocab_size < model.vocab_size))
    training.frozen_in_bf16 = false;
  return {std::move(model), training};
}

int64_t FrozenShape::WeightBytes() const {
  const auto bytes =
      CreateWeightStore(layout)->CountBytes(Decoder::Outline(architecture));
  return bytes.frozen + bytes.trained + bytes.gradients + bytes.gathered;
}

absl::StatusOr<std::unique_ptr<Decoder>> LoadFrozen(const ModelSource& source,
                                                    const FrozenShape& shape,
                                                    uint64_t seed,
                                                    Device& device,
                                                    DeviceMesh mesh) {
  auto model = std::make_unique<Decoder>(
      shape.architecture, device,
      CreateWeightStore(shape.layout,
                        shape.layout.shard_weights ? mesh : DeviceMesh()));
  if (source.files == nullptr) {
    InitializeWeights(model->parameters().frozen(), seed);
  } else {
    RETURN_IF_ERROR(
        LoadSource(source, shape.architecture, model->parameters()));
  }
  return model;
}

uint32_t ChecksumOfStart(const ModelSource& source, uint64_t seed) {
  const Architecture& model = source.architecture;
  std::string all =
      source.files == nullptr
          ? absl::StrCat(source.export_files.at(kConfigFile), seed)
          : absl::StrCat(source.checksum, " ", Checksum(source.weights), " ",
                         model.vocab_size, " ", model.quantization.has_value());
  if (source.adapter) {
    absl::StrAppend(&all, " ", Checksum(source.adapter->tensors), " ",
                    source.adapter->lora.scale());
  }
  return static_cast<uint32_t>(absl::ComputeCrc32c(all));
}

FrozenModel FrozenModel::BaseOf(const Decoder& model) {
  return {model, /*adapted=*/false};
}

FrozenModel FrozenModel::SnapshotOf(const Decoder& model) {
  FrozenModel snapshot(model, /*adapted=*/true);
  for (const at::Tensor& values : HeldValues(model.parameters()))
    snapshot.other_adapter_.push_back(values.clone());
  return snapshot;
}

at::Tensor FrozenModel::Evaluate(const TokenBatch& batch) const {
  SwapAdapters();
  at::Tensor losses = model_.Evaluate(batch, adapted_);
  SwapAdapters();
  return losses;
}

TeacherStates FrozenModel::Teach(const TokenBatch& batch) const {
  if (batch.size() == 0 && !model_.parameters().layout().shard_weights)
    return {&model_, at::empty({0})};
  SwapAdapters();
  TeacherStates states =
      model_.Teach(batch.size() > 0 ? batch : TokenBatch::Filler(), adapted_);
  SwapAdapters();
  return states;
}

void FrozenModel::SwapAdapters() const {
  if (other_adapter_.empty()) return;
  // The store keeps a failure, and reports it at the end of the step.
  model_.weights().Synchronize().IgnoreError();
  const std::vector<at::Tensor> in_use = HeldValues(model_.parameters());
  for (size_t i = 0; i < in_use.size(); ++i) {
    const at::Tensor kept = in_use[i].clone();
    in_use[i].copy_(other_adapter_[i]);
    other_adapter_[i].copy_(kept);
  }
}

}  // namespace traind
