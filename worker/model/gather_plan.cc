#include "worker/model/gather_plan.h"

#include <algorithm>

#include "kernels/portable.h"

namespace traind {
namespace {

using Kind = ParameterGroup::Kind;

// Adds `count` bytes to the end of `range`, and returns where they lie.
ByteRange Append(int64_t count, ByteRange& range) {
  constexpr int64_t kAlignment = 256;
  const ByteRange added{range.end(), count};
  range.count += kernels::RoundUp(count, kAlignment);
  return added;
}

}  // namespace

GatherPlan::GatherPlan(const Parameters& parameters,
                       const Parameters::Layout& layout) {
  // Each bucket first gets its place within its group.
  const std::vector<ParameterGroup>& all = parameters.groups();
  groups.resize(all.size());
  std::vector<size_t> group_of_bucket;
  size_t group = 0;
  for (const BucketShape& shape : parameters.PlanBuckets(layout)) {
    while (all[group].end < shape.range.end) ++group;
    group_of_bucket.push_back(group);
    buckets.push_back(
        {Append(shape.value_bytes(), groups[group].values),
         Append(shape.gradient_bytes(), groups[group].gradients)});
  }

  const auto largest = [&](Kind kind, ByteRange Place::* part) {
    int64_t most = 0;
    for (size_t i = 0; i < all.size(); ++i) {
      if (all[i].kind == kind) most = std::max(most, (groups[i].*part).count);
    }
    return most;
  };
  const int64_t layer_values = largest(Kind::kDecoderLayer, &Place::values);
  const int64_t layer_gradients =
      largest(Kind::kDecoderLayer, &Place::gradients);
  const int64_t norm_gradients = largest(Kind::kFinalNorm, &Place::values);
  const int64_t values_a =
      norm_gradients + largest(Kind::kFinalNorm, &Place::gradients);
  const int64_t values_b = values_a + layer_values;
  const int64_t gradients_a = values_b + layer_values;
  const int64_t gradients_b =
      std::max(gradients_a + layer_gradients,
               values_b + largest(Kind::kTable, &Place::values));
  bytes = gradients_b +
          std::max(layer_gradients, largest(Kind::kTable, &Place::gradients));

  bool is_a = true;
  for (int i = std::ssize(all) - 1; i >= 0; --i) {
    Place& place = groups[i];
    if (all[i].kind == Kind::kFinalNorm) {
      place.gradients.first = norm_gradients;
      continue;
    }
    const bool is_layer = all[i].kind == Kind::kDecoderLayer;
    place.values.first = is_layer && is_a ? values_a : values_b;
    place.gradients.first = is_layer && is_a ? gradients_a : gradients_b;
    if (is_layer) is_a = !is_a;
  }
  for (size_t i = 0; i < buckets.size(); ++i) {
    buckets[i].values.first += groups[group_of_bucket[i]].values.first;
    buckets[i].gradients.first += groups[group_of_bucket[i]].gradients.first;
  }
}

}  // namespace traind
