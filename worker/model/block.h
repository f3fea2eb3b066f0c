#ifndef WORKER_MODEL_BLOCK_H_
#define WORKER_MODEL_BLOCK_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "worker/model/attention.h"
#include "worker/model/layers.h"

namespace traind {

// What every block needs to know of the batch that is being run.
struct Pass {
  Dropout DropoutAt(uint32_t site, double rate) const {
    return {device, dropout_keys, site, training ? rate : 0};
  }

  Device* device;
  bool training;
  std::span<const int64_t> offsets;
  at::Tensor dropout_keys;
  Rotation rotation;
};

Norm DeclareNorm(const Architecture& model, const std::string& name,
                 Parameters& parameters);

// One layer: attention, then an MLP, each normed and added to the residual.
class Block {
 public:
  // What Forward leaves for Backward.
  struct Saved {
    Norm::Saved attention_norm, mlp_norm;
    at::Tensor attention_input, mlp_input, gate, up;
    std::optional<Attention> attention;
  };

  // `model` and `parameters` must outlive this.
  Block(const Architecture& model, int index, Parameters& parameters);

  at::Tensor Forward(const Pass& pass, const at::Tensor& input,
                     Saved& saved) const;
  // Turns the output's gradient into the input's, in place.
  void Backward(const Pass& pass, const Saved& saved,
                const at::Tensor& gradient) const;

 private:
  enum class Site { kAttentionWeights = 1, kAttentionOutput, kMlpOutput };

  Dropout DropoutAt(const Pass& pass, Site site) const;
  at::Tensor AttentionForward(const Pass& pass, Saved& saved) const;
  at::Tensor AttentionBackward(const Pass& pass, const Saved& saved,
                               const at::Tensor& gradient) const;
  at::Tensor MlpForward(Saved& saved) const;
  at::Tensor MlpBackward(const Saved& saved, const at::Tensor& gradient) const;

  const Architecture& model_;
  int index_;
  Norm attention_norm_, mlp_norm_;
  std::vector<Linear> query_key_value_;
  Linear attention_out_, up_, down_;
  std::optional<Linear> gate_;
};

}  // namespace traind

#endif  // WORKER_MODEL_BLOCK_H_
