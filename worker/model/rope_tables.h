#ifndef WORKER_MODEL_ROPE_TABLES_H_
#define WORKER_MODEL_ROPE_TABLES_H_

#include <ATen/core/Tensor.h>

#include "worker/model/config/architecture.h"

namespace traind {

// Holds the cosines and sines of a batch, laid out as RopeCall takes them.
struct RopeTables {
  at::Tensor query, key;
};

// Keeps one of a model's ropes on a device.
class RotaryEmbedding {
 public:
  // `rope` must outlive it.
  RotaryEmbedding(const Rope& rope, c10::Device device);

  // `lengths` has the length of each token's whole sequence. It is read only if
  // the rope has a `short_context`.
  RopeTables TablesFor(const at::Tensor& positions,
                       const at::Tensor& lengths) const;

 private:
  const Rope& rope_;
  at::Tensor inv_freq_, long_inv_freq_;
};

}  // namespace traind

#endif  // WORKER_MODEL_ROPE_TABLES_H_
