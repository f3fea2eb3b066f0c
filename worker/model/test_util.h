// Helpers for the tests of models.
#ifndef WORKER_MODEL_TEST_UTIL_H_
#define WORKER_MODEL_TEST_UTIL_H_

#include "worker/model/decoder.h"

namespace traind {

// Returns each target's loss, and adds the gradient of their sum to the
// model's.
inline at::Tensor ForwardBackward(const Decoder& model, const TokenBatch& batch,
                                  const TrainOptions& options = {}) {
  ForwardResult forward = model.Forward(batch, options);
  at::Tensor losses = model.HeadForwardBackward(forward).losses;
  model.Backward(forward);
  return losses;
}

}  // namespace traind

#endif  // WORKER_MODEL_TEST_UTIL_H_
