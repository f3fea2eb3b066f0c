#include "worker/model/parameters.h"

#include <c10/util/accumulate.h>

#include <algorithm>
#include <ranges>

#include "kernels/portable.h"
#include "worker/device/memory.h"
#include "worker/model/four_bit.h"

namespace traind {
namespace {

using kernels::kBlockSize;

// Unless the weights are sharded, a trained bucket ends with the tensor that
// takes it to this size.
constexpr int64_t kBucketBlocks = (8 << 20) / kBlockSize;

// Returns how many elements of this type hold one block.
int64_t BlockWidth(at::ScalarType type) {
  return type == at::kByte ? FourBitBytes(kBlockSize) : kBlockSize;
}

// Returns some blocks of a flat tensor, or nothing if that is undefined.
at::Tensor BlocksOf(const at::Tensor& flat, int64_t first, int64_t count) {
  if (!flat.defined()) return {};
  const int64_t width = BlockWidth(flat.scalar_type());
  return flat.narrow(0, first * width, count * width);
}

// Returns those of `parameters` that lie in the range.
auto Within(auto& parameters, const ParameterGroup& range) {
  const auto from = [&](int index) {
    return std::ranges::lower_bound(parameters, index, {}, &Parameter::index);
  };
  return std::ranges::subrange(from(range.begin), from(range.end));
}

// `start` is the parameter's first block in the bucket.
void Place(const Bucket& bucket, int64_t start, Parameter& parameter) {
  const auto view = [&](const at::Tensor& flat) {
    at::Tensor blocks = BlocksOf(flat, start, parameter.blocks());
    if (!blocks.defined() || parameter.quant_type) return blocks;
    return blocks.narrow(0, 0, parameter.elements()).view(parameter.shape);
  };
  parameter.value = view(bucket.values);
  parameter.gradient = view(bucket.gradients);
  parameter.first_block = bucket.first_block + start;

  const int64_t begin = std::max(start, bucket.own.first);
  const int64_t end =
      std::min(start + parameter.blocks(), bucket.own.first + bucket.own.count);
  if (begin >= end) return;
  parameter.own = {begin - start, end - begin};
  const auto own = [&](const at::Tensor& shard) {
    return BlocksOf(shard, begin - bucket.own.first, end - begin);
  };
  parameter.own_value = own(bucket.own_values);
  parameter.own_gradient = own(bucket.own_gradients);
  parameter.master = own(bucket.master);
}

}  // namespace

int64_t Parameter::elements() const { return c10::multiply_integers(shape); }

int64_t Parameter::blocks() const { return kernels::BlocksFor(elements()); }

void Parameter::Assign(const at::Tensor& values) const {
  if (holds_whole_value && !quant_type) value.copy_(values);
  if (own.count == 0) return;
  const bool rounds = quant_type && values.scalar_type() != at::kByte;
  const int64_t width = BlockWidth(values.scalar_type());
  at::Tensor part =
      (rounds && in_by_out ? values.t() : values)
          .flatten()
          .slice(0, own.first * width, (own.first + own.count) * width);
  if (rounds) part = QuantizeNf4(part);
  if (!holds_whole_value || quant_type)
    own_value.narrow(0, 0, part.numel()).copy_(part);
  if (master.defined()) master.narrow(0, 0, part.numel()).copy_(part);
}

int64_t BucketShape::value_bytes() const {
  return blocks * BlockWidth(type) * c10::elementSize(type);
}

int64_t BucketShape::gradient_bytes() const {
  return frozen ? 0 : blocks * kBlockSize * int64_t{sizeof(float)};
}

int64_t CountElements(const std::deque<Parameter>& parameters) {
  int64_t count = 0;
  for (const Parameter& parameter : parameters) count += parameter.elements();
  return count;
}

at::ScalarType Parameters::Layout::TypeOf(const Parameter& parameter) const {
  if (parameter.quant_type) return at::kByte;
  return frozen_in_bf16 && parameter.frozen && parameter.shape.size() > 1
             ? at::kBFloat16
             : compute_type();
}

void Parameters::BeginGroup(ParameterGroup::Kind kind) {
  groups_.push_back({kind, size(), size()});
}

Parameter* Parameters::Declare(Parameter parameter) {
  if (groups_.empty()) BeginGroup(ParameterGroup::Kind::kDecoderLayer);
  parameter.index = groups_.back().end++;
  if (!parameter.frozen) return &parameters_.emplace_back(std::move(parameter));
  return &frozen_.emplace_back(std::move(parameter));
}

std::vector<const Parameter*> Parameters::MembersOf(
    const BucketShape& shape, const Layout& layout) const {
  std::vector<const Parameter*> members;
  for (const Parameter& parameter :
       Within(shape.frozen ? frozen_ : parameters_, shape.range)) {
    if (layout.TypeOf(parameter) == shape.type) members.push_back(&parameter);
  }
  return members;
}

std::vector<BucketShape> Parameters::PlanBuckets(const Layout& layout) const {
  std::vector<BucketShape> shapes;
  const auto add = [&](BucketShape shape) {
    for (const Parameter* member : MembersOf(shape, layout))
      shape.blocks += member->blocks();
    if (!shape.frozen || layout.shard_weights) shape.shards = layout.shards;
    shape.blocks = kernels::RoundUp(shape.blocks, shape.shards);
    if (shape.blocks > 0) shapes.push_back(shape);
  };
  const auto add_frozen = [&](const ParameterGroup& range) {
    for (const at::ScalarType type : {at::kFloat, at::kBFloat16, at::kByte})
      add({.range = range, .frozen = true, .type = type});
  };
  if (layout.shard_weights) {
    for (const ParameterGroup& group : groups_) {
      add({.range = group, .type = layout.compute_type()});
      add_frozen(group);
    }
    return shapes;
  }
  ParameterGroup range;
  int64_t blocks = 0;
  const auto cut_before = [&](int index) {
    range.end = index;
    add({.range = range, .type = layout.compute_type()});
    range.begin = index;
    blocks = 0;
  };
  for (const Parameter& parameter : parameters_) {
    if (blocks >= kBucketBlocks && !parameter.joins_previous)
      cut_before(parameter.index);
    blocks += parameter.blocks();
  }
  cut_before(size());
  add_frozen({.end = size()});
  return shapes;
}

void Parameters::Allocate(c10::Device device, const Layout& layout,
                          std::span<const Room> rooms) {
  layout_ = layout;
  const std::vector<BucketShape> shapes = PlanBuckets(layout);
  TORCH_CHECK(rooms.size() == (layout.shard_weights ? shapes.size() : 0));
  for (size_t i = 0; i < shapes.size(); ++i)
    AddBucket(shapes[i], rooms.empty() ? nullptr : &rooms[i], device);
}

void Parameters::AddBucket(const BucketShape& shape, const Room* room,
                           c10::Device device) {
  const int64_t share = shape.blocks / shape.shards;
  Bucket bucket{.shape = shape,
                .first_block = shape.frozen ? 0 : blocks_,
                .own = {layout_.shard % shape.shards * share, share}};
  const auto zeros = [&](int64_t blocks, at::ScalarType type) {
    return LargeZeros(blocks * BlockWidth(type), type, device);
  };
  // Returns the whole tensor and this rank's shard.
  const auto make = [&](at::Tensor Room::* bytes, at::ScalarType type) {
    if (room != nullptr)
      return std::pair((room->*bytes).view(type), zeros(share, type));
    const at::Tensor whole = zeros(shape.blocks, type);
    return std::pair(whole, BlocksOf(whole, bucket.own.first, share));
  };
  std::tie(bucket.values, bucket.own_values) = make(&Room::values, shape.type);
  if (!shape.frozen) {
    std::tie(bucket.gradients, bucket.own_gradients) =
        make(&Room::gradients, at::kFloat);
    if (layout_.precision == Precision::kBf16Mixed)
      bucket.master = zeros(share, at::kFloat);
    blocks_ += shape.blocks;
  }
  int64_t start = 0;
  for (Parameter& parameter :
       Within(shape.frozen ? frozen_ : parameters_, shape.range)) {
    if (layout_.TypeOf(parameter) != shape.type) continue;
    Place(bucket, start, parameter);
    parameter.holds_whole_value = room == nullptr;
    start += parameter.blocks();
  }
  (shape.frozen ? frozen_buckets_ : buckets_).push_back(std::move(bucket));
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
