#include "worker/model/weight_store.h"

namespace traind {

std::unique_ptr<WeightStore> CreateWeightStore(const Parameters::Layout& layout,
                                               DeviceMesh mesh) {
  return layout.shard_weights
             ? CreateShardedWeightStore(layout, mesh)
             : CreateReplicatedWeightStore(layout, mesh.shards);
}

WeightBytes CountLastingBytes(const Parameters& parameters,
                              const Parameters::Layout& layout) {
  WeightBytes bytes;
  const int holders = layout.shard_weights ? layout.shards : 1;
  for (const BucketShape& shape : parameters.PlanBuckets(layout)) {
    (shape.frozen ? bytes.frozen : bytes.trained) +=
        shape.value_bytes() / holders;
    bytes.gradients += shape.gradient_bytes() / holders;
    if (layout.precision == Precision::kBf16Mixed)
      bytes.master += shape.gradient_bytes() / layout.shards;
  }
  return bytes;
}

}  // namespace traind
