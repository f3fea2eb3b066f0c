#ifndef WORKER_MODEL_PARAMETERS_H_
#define WORKER_MODEL_PARAMETERS_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "common/spec/choices.h"
#include "kernels/four_bit.h"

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
  // Returns true if this rank holds any of the value.
  bool is_held() const { return holds_whole_value || own.count > 0; }
  // Sets what this rank holds of the value and the master weights, from a whole
  // tensor of any type and device. A 4-bit parameter takes a host tensor, which
  // it rounds unless that already holds 4-bit blocks.
  void Assign(const at::Tensor& values) const;
  // Returns what a pass with or without the adapter computes with.
  const Parameter& In(bool adapted) const {
    return adapted || original == nullptr ? *this : *original;
  }

  std::string name;
  std::vector<int64_t> shape;
  // Fresh values are normal with this mean and deviation, or else uniform
  // within `init_bound` of the mean. With `init_takes_log`, they are the
  // logarithms of such numbers.
  double init_mean = 0;
  double init_std = 0;
  double init_bound = 0;
  bool init_takes_log = false;
  // A frozen parameter has only a value.
  bool frozen = false;
  // Is set if this is an adapter's copy of that frozen parameter.
  const Parameter* original = nullptr;
  // If false, weight decay never applies to it.
  bool decays = true;
  // Keeps this parameter in the bucket of the one declared before it.
  bool joins_previous = false;
  // Is set for a frozen matrix that is kept in 4 bits. Its value is then the
  // flat bytes that four_bit.h describes.
  std::optional<kernels::QuantType> quant_type;
  // Is true for a matrix whose shape is [in_features, out_features].
  bool in_by_out = false;
  // Counts the parameters declared before this one, frozen ones included.
  int index = 0;
  // These are views into a bucket. Each starts on a block's border, and zeros
  // fill the rest of its last block. With sharded weights, they are valid only
  // while a pass has acquired them.
  at::Tensor value;
  at::Tensor gradient;
  // Is false with sharded weights.
  bool holds_whole_value = true;
  // Is counted from the start of the first trained bucket.
  int64_t first_block = 0;
  // Is the range of its blocks that this rank updates or, with sharded weights,
  // holds. It may be empty.
  BlockRange own;
  // These hold that range, flat, and are always valid. They are undefined if it
  // is empty. The last holds the fp32 master weights, if there are any.
  at::Tensor own_value;
  at::Tensor own_gradient;
  at::Tensor master;
};

// Names the parameters that a pass uses together. They are those whose
// Parameter::index is at least `begin` and below `end`.
struct ParameterGroup {
  enum class Kind {
    kDecoderLayer,
    // Is the embeddings or the head, each of which may be the largest group.
    kTable,
    kFinalNorm,
  };

  Kind kind = Kind::kDecoderLayer;
  int begin = 0;
  int end = 0;
};

// Says which parameters share a bucket, and how large it is. They are those of
// `range` that are alike in `frozen` and `type`.
struct BucketShape {
  int64_t value_bytes() const;
  int64_t gradient_bytes() const;

  ParameterGroup range;
  bool frozen = false;
  // Is at::kByte for 4-bit parameters.
  at::ScalarType type = at::kFloat;
  // Includes the padding that gives each shard equally many whole blocks.
  int64_t blocks = 0;
  int shards = 1;
};

// Holds parameters in flat tensors, which one collective can move.
struct Bucket {
  BucketShape shape;
  // These are as in Parameter. A frozen bucket has no gradients.
  at::Tensor values;
  at::Tensor gradients;
  int64_t first_block = 0;
  BlockRange own;
  at::Tensor own_values;
  at::Tensor own_gradients;
  at::Tensor master;
};

int64_t CountElements(const std::deque<Parameter>& parameters);

using NamedTensors = std::vector<std::pair<std::string, at::Tensor>>;

// A model's parameters, laid out in buckets. Tied weights are one parameter.
// They are all declared first, and then a WeightStore allocates them.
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
    // Is true if a rank holds only its shard of the values and the gradients,
    // frozen ones included. It needs `sharded`.
    bool shard_weights = false;

    at::ScalarType compute_type() const {
      return precision == Precision::kFp32 ? at::kFloat : at::kBFloat16;
    }
    at::ScalarType TypeOf(const Parameter& parameter) const;
  };

  // The bytes that a bucket's values and gradients are views of.
  struct Room {
    at::Tensor values, gradients;
  };

  // Puts the parameters that are declared from now on into a new group.
  void BeginGroup(ParameterGroup::Kind kind);
  // The result lives as long as this object.
  Parameter* Declare(Parameter parameter);

  // Returns the buckets that Allocate would make, in the order of their
  // parameters. With sharded weights, none spans two groups.
  std::vector<BucketShape> PlanBuckets(const Layout& layout) const;
  // With sharded weights it allocates only this rank's shards, and `rooms` has
  // an entry for each result of PlanBuckets. Otherwise `rooms` is empty.
  void Allocate(c10::Device device, const Layout& layout,
                std::span<const Room> rooms = {});

  const Layout& layout() const { return layout_; }
  // Returns the parameters that are trained.
  const std::deque<Parameter>& all() const { return parameters_; }
  const std::deque<Parameter>& frozen() const { return frozen_; }
  // Returns the number of parameters, frozen ones included.
  int size() const { return parameters_.size() + frozen_.size(); }
  const std::vector<ParameterGroup>& groups() const { return groups_; }
  // Returns the buckets of the trained parameters.
  const std::vector<Bucket>& buckets() const { return buckets_; }
  const std::vector<Bucket>& frozen_buckets() const { return frozen_buckets_; }
  // Returns the number of blocks in the trained buckets, with their padding.
  int64_t blocks() const { return blocks_; }
  // Returns the parameters of a bucket, in order.
  std::vector<const Parameter*> MembersOf(const BucketShape& shape,
                                          const Layout& layout) const;

  std::vector<at::Tensor> OfBuckets(at::Tensor Bucket::* member) const;
  NamedTensors Named(at::Tensor Parameter::* member) const;

 private:
  void AddBucket(const BucketShape& shape, const Room* room,
                 c10::Device device);

  Layout layout_;
  std::deque<Parameter> parameters_;
  std::deque<Parameter> frozen_;
  std::vector<ParameterGroup> groups_;
  std::vector<Bucket> buckets_, frozen_buckets_;
  int64_t blocks_ = 0;
};

}  // namespace traind

#endif  // WORKER_MODEL_PARAMETERS_H_
