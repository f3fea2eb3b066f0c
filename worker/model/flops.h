#ifndef WORKER_MODEL_FLOPS_H_
#define WORKER_MODEL_FLOPS_H_

#include <cstdint>
#include "worker/model/architecture.h"
#include "worker/model/token_batch.h"

namespace traind {

// The useful operations of training: those of the matrix products and of causal
// attention, forward and backward.
struct FlopCounts {
  explicit FlopCounts(const Architecture& model)
      : per_token(6.0 * model.layers * model.width *
                  (2 * model.query_width() + 2 * model.key_width() +
                   (model.gated() ? 3 : 2) * model.mlp_width)),
        per_pair(12.0 * model.layers * model.query_width()),
        per_target(6.0 * model.vocabulary * model.width) {}

  double OfSegment(int64_t tokens) const {
    return tokens * (per_token + per_pair * (tokens + 1) / 2);
  }

  double Of(const TokenBatch& batch) const {
    double sum = per_target * batch.targets.size();
    for (size_t i = 1; i < batch.offsets.size(); ++i)
      sum += OfSegment(batch.offsets[i] - batch.offsets[i - 1]);
    return sum;
  }

  double per_token;
  // Of a query and a key that it sees.
  double per_pair;
  double per_target;
};

}  // namespace traind

#endif  // WORKER_MODEL_FLOPS_H_
