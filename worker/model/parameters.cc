#include "worker/model/parameters.h"

#include <c10/util/accumulate.h>

#include <algorithm>

#include "kernels/portable.h"
#include "worker/device/memory.h"

namespace traind {
namespace {

using kernels::kBlockSize;

// A bucket ends with the tensor that takes it to this size.
constexpr int64_t kBucketBlocks = (8 << 20) / kBlockSize;

// `start` is the parameter's first block in the bucket.
void Place(const Bucket& bucket, int64_t start, Parameter& parameter) {
  const auto view = [&](const at::Tensor& flat) {
    return flat.narrow(0, start * kBlockSize, parameter.elements())
        .view(parameter.shape);
  };
  parameter.value = view(bucket.values);
  parameter.gradient = view(bucket.gradients);
  parameter.first_block = bucket.first_block + start;

  const int64_t begin = std::max(start, bucket.own.first);
  const int64_t end =
      std::min(start + parameter.blocks(), bucket.own.first + bucket.own.count);
  if (begin >= end) return;
  parameter.own = {begin - start, end - begin};
  if (bucket.master.defined()) {
    parameter.master = bucket.master.narrow(
        0, (begin - bucket.own.first) * kBlockSize, (end - begin) * kBlockSize);
  }
}

}  // namespace

int64_t Parameter::elements() const { return c10::multiply_integers(shape); }

int64_t Parameter::blocks() const { return kernels::BlocksFor(elements()); }

void Parameter::Assign(const at::Tensor& values) const {
  value.copy_(values);
  if (!master.defined()) return;
  const at::Tensor part = values.flatten().slice(
      0, own.first * kBlockSize, (own.first + own.count) * kBlockSize);
  master.narrow(0, 0, part.numel()).copy_(part);
}

int64_t CountElements(const std::deque<Parameter>& parameters) {
  int64_t count = 0;
  for (const Parameter& parameter : parameters) count += parameter.elements();
  return count;
}

at::ScalarType Parameters::Layout::TypeOf(const Parameter& parameter) const {
  return frozen_in_bf16 && parameter.frozen && parameter.shape.size() > 1
             ? at::kBFloat16
             : compute_type();
}

Parameter* Parameters::Declare(Parameter parameter) {
  parameter.index = size();
  if (!parameter.frozen) return &parameters_.emplace_back(std::move(parameter));
  return &frozen_.emplace_back(std::move(parameter));
}

void Parameters::Allocate(c10::Device device, const Layout& layout) {
  layout_ = layout;
  for (auto next = parameters_.begin(); next != parameters_.end();) {
    int64_t blocks = 0;
    auto end = next;
    while (end != parameters_.end() &&
           (blocks < kBucketBlocks || end->joins_previous)) {
      blocks += end++->blocks();
    }
    const Bucket& bucket = AddBucket(blocks, device);
    for (int64_t start = 0; next != end; start += next++->blocks()) {
      Place(bucket, start, *next);
    }
  }
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16})
    AllocateFrozen(type, device);
}

void Parameters::AllocateFrozen(at::ScalarType type, c10::Device device) {
  int64_t blocks = 0;
  for (const Parameter& parameter : frozen_) {
    if (layout_.TypeOf(parameter) == type) blocks += parameter.blocks();
  }
  const at::Tensor flat = LargeZeros(blocks * kBlockSize, type, device);
  int64_t start = 0;
  for (Parameter& parameter : frozen_) {
    if (layout_.TypeOf(parameter) != type) continue;
    parameter.value = flat.narrow(0, start * kBlockSize, parameter.elements())
                          .view(parameter.shape);
    start += parameter.blocks();
  }
}

Bucket& Parameters::AddBucket(int64_t least_blocks, c10::Device device) {
  const auto zeros = [&](int64_t blocks, at::ScalarType type) {
    return LargeZeros(blocks * kBlockSize, type, device);
  };
  const int64_t share = (least_blocks + layout_.shards - 1) / layout_.shards;
  const int64_t blocks = share * layout_.shards;

  Bucket bucket{.values = zeros(blocks, layout_.compute_type()),
                .gradients = zeros(blocks, at::kFloat),
                .first_block = blocks_,
                .own = {layout_.shard * share, share}};
  if (layout_.precision == Precision::kBf16Mixed) {
    bucket.master = zeros(share, at::kFloat);
  }
  blocks_ += blocks;
  return buckets_.emplace_back(std::move(bucket));
}

std::vector<at::Tensor> Parameters::OfBuckets(
    at::Tensor Bucket::* member) const {
  std::vector<at::Tensor> tensors;
  tensors.reserve(buckets_.size());
  for (const Bucket& bucket : buckets_) tensors.push_back(bucket.*member);
  return tensors;
}

NamedTensors Parameters::Named(at::Tensor Parameter::* member) const {
  NamedTensors tensors;
  for (const Parameter& parameter : parameters_) {
    tensors.emplace_back(parameter.name, parameter.*member);
  }
  return tensors;
}

}  // namespace traind
