#ifndef WORKER_MODEL_SHARED_PREFIXES_H_
#define WORKER_MODEL_SHARED_PREFIXES_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "worker/device/device.h"
#include "worker/model/token_batch.h"

namespace traind {

// Runs the attention of a batch whose segments go on from TokenBatch::prefixes.
// Only attention mixes tokens, so only it needs each segment whole. It runs on
// a copy in which every prefix stands again before its segment.
class SharedPrefixes {
 public:
  // `dropout_keys` are the batch's, on the device.
  SharedPrefixes(const TokenBatch& batch, const at::Tensor& dropout_keys);

  // These two work as the device's. The first returns the `logsumexp` of the
  // copy, which the second takes.
  at::Tensor Attend(Device& device, const Attention& attention) const;
  void AttendBackward(Device& device, const Attention& attention,
                      const at::Tensor& logsumexp,
                      const AttentionGradients& gradients) const;

 private:
  // Returns the attention of the copy, without its `output` and `logsumexp`.
  Attention OfCopy(const Attention& attention) const;

  std::vector<int64_t> cu_seqlens_ = {0};
  // All of these are on the device. The first has the batch's token for each
  // place of the copy, and the second each token's own place.
  at::Tensor sources_, places_;
  at::Tensor device_cu_seqlens_, dropout_keys_;
};

}  // namespace traind

#endif  // WORKER_MODEL_SHARED_PREFIXES_H_
