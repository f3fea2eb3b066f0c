#ifndef WORKER_MODEL_DECODER_H_
#define WORKER_MODEL_DECODER_H_

#include <ATen/core/Tensor.h>

#include <vector>

#include "worker/device/device.h"
#include "worker/model/architecture.h"
#include "worker/model/block.h"
#include "worker/model/parameters.h"
#include "worker/model/token_batch.h"

namespace traind {

// A language model of any family. Its weights start as zeros; see weights.h.
// Like LibTorch, it throws when memory runs out.
class Decoder {
 public:
  Decoder(Architecture architecture, Device& device,
          const Parameters::Layout& layout = {});
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  const Parameters& parameters() const { return parameters_; }

  // The loss of each of the batch's targets, without dropout.
  at::Tensor Evaluate(const TokenBatch& batch) const;
  // The same with dropout. Adds the gradient of their sum to the parameters'.
  at::Tensor Train(const TokenBatch& batch) const;
  // [tokens, vocabulary], without dropout, in the weights' type.
  at::Tensor Logits(const TokenBatch& batch) const;

 private:
  struct Trace;

  at::Tensor Upload(const std::vector<int64_t>& values) const;
  Trace Forward(const TokenBatch& batch, bool training) const;
  void Backward(Trace& trace, const at::Tensor& output_gradient) const;
  // With `gradient` defined, also writes the output's gradient to it.
  at::Tensor Losses(const TokenBatch& batch, const at::Tensor& output,
                    const at::Tensor& gradient) const;

  const Architecture model_;
  Device& device_;
  Parameters parameters_;
  Parameter* token_embedding_ = nullptr;
  Parameter* position_embedding_ = nullptr;
  at::Tensor rotary_frequencies_;
  std::vector<Block> blocks_;
  Norm final_norm_;
  Linear head_;
};

}  // namespace traind

#endif  // WORKER_MODEL_DECODER_H_
