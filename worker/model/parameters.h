#ifndef WORKER_MODEL_PARAMETERS_H_
#define WORKER_MODEL_PARAMETERS_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <utility>
#include <vector>
#include "common/spec/choices.h"

namespace traind {

struct BlockRange {
  int64_t first = 0;
  int64_t count = 0;
};

// One tensor of a model, with Transformers' name and shape. A block is a run of
// kernels::kBlockSize elements, which the optimizers treat together.
struct Parameter {
  int64_t elements() const;
  int64_t blocks() const;
  // Sets the value and the master weights, from a tensor of any type and
  // device.
  void Assign(const at::Tensor& values) const;

  std::string name;
  std::vector<int64_t> shape;
  // Fresh values are normal with this mean and deviation, or else uniform
  // within `init_bound` of zero.
  double init_mean = 0;
  double init_std = 0;
  double init_bound = 0;
  // A frozen parameter has only a value, which lies outside the buckets.
  bool frozen = false;
  // If false, weight decay never applies to it.
  bool decays = true;
  // Keeps this parameter in the bucket of the one declared before it.
  bool joins_previous = false;
  // Counts the parameters declared before this one, frozen ones included.
  int index = 0;
  // These are views into a bucket. Each starts on a block's border, and zeros
  // fill the rest of its last block.
  at::Tensor value;
  at::Tensor gradient;
  // Is counted from the start of the first bucket.
  int64_t first_block = 0;
  // Is the range of its blocks that this rank updates, and may be empty.
  BlockRange own;
  // Holds the fp32 master weights of that range, flat. It is undefined if the
  // range is empty, or the precision has no master weights.
  at::Tensor master;
};

// Holds consecutive parameters in flat tensors, which one collective can move.
// They are padded so that each rank has an equal shard of whole blocks.
struct Bucket {
  at::Tensor values;
  at::Tensor gradients;
  // These three are as in Parameter.
  int64_t first_block = 0;
  BlockRange own;
  at::Tensor master;
};

int64_t CountElements(const std::deque<Parameter>& parameters);

using NamedTensors = std::vector<std::pair<std::string, at::Tensor>>;

// A model's parameters, laid out in a few buckets. Tied weights are one
// parameter. They are all declared first, and then a WeightStore allocates
// them.
class Parameters {
 public:
  struct Layout {
    Precision precision = Precision::kFp32;
    // Each bucket has `shards` shards, and this rank updates number `shard`.
    int shard = 0;
    int shards = 1;
    // Keeps frozen matrices in bf16 even in fp32 precision.
    bool frozen_in_bf16 = false;
    // Is true if the ranks exchange shards, which a single rank may do too.
    bool sharded = false;

    at::ScalarType compute_type() const {
      return precision == Precision::kFp32 ? at::kFloat : at::kBFloat16;
    }
    at::ScalarType TypeOf(const Parameter& parameter) const;
  };

  // The result lives as long as this object.
  Parameter* Declare(Parameter parameter);
  void Allocate(c10::Device device, const Layout& layout);

  const Layout& layout() const { return layout_; }
  // Returns the parameters that are trained.
  const std::deque<Parameter>& all() const { return parameters_; }
  const std::deque<Parameter>& frozen() const { return frozen_; }
  // Returns the number of parameters, frozen ones included.
  int size() const { return parameters_.size() + frozen_.size(); }
  const std::vector<Bucket>& buckets() const { return buckets_; }
  // Returns the number of blocks in all buckets, with their padding.
  int64_t blocks() const { return blocks_; }

  std::vector<at::Tensor> OfBuckets(at::Tensor Bucket::* member) const;
  NamedTensors Named(at::Tensor Parameter::* member) const;

 private:
  Bucket& AddBucket(int64_t least_blocks, c10::Device device);
  void AllocateFrozen(at::ScalarType type, c10::Device device);

  Layout layout_;
  std::deque<Parameter> parameters_;
  std::deque<Parameter> frozen_;
  std::vector<Bucket> buckets_;
  int64_t blocks_ = 0;
};

}  // namespace traind

#endif  // WORKER_MODEL_PARAMETERS_H_
