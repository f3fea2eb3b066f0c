// The parts of a decoder, each with its derivative written out: no autograd
// graph is built. Activations are [tokens, width]. A Backward takes the
// gradient of its output, returns that of its input, and adds to its
// parameters' gradients.
//
// With bf16 weights, a Norm gives bf16 and a Linear takes and gives it. The
// residual stream, the norms' and the softmax's arithmetic, and the parameters'
// gradients stay fp32.
#ifndef WORKER_MODEL_LAYERS_H_
#define WORKER_MODEL_LAYERS_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <vector>

#include "worker/device/device.h"
#include "worker/model/architecture.h"
#include "worker/model/parameters.h"

namespace traind {

struct Linear {
  at::Tensor Forward(const at::Tensor& input) const;
  at::Tensor Backward(const at::Tensor& input,
                      const at::Tensor& gradient) const;

  Parameter* weight = nullptr;
  // May be null.
  Parameter* bias = nullptr;
  bool in_by_out = false;
};

struct Norm {
  struct Saved {
    at::Tensor input, mean, inverse_deviation;
  };

  at::Tensor Forward(const at::Tensor& input, Saved& saved) const;
  at::Tensor Backward(const Saved& saved, const at::Tensor& gradient) const;

  NormKind kind = NormKind::kLayerNorm;
  double eps = 0;
  Parameter* weight = nullptr;
  // Only a layer norm has one.
  Parameter* bias = nullptr;
};

at::Tensor Activate(Activation kind, const at::Tensor& input);
at::Tensor ActivateBackward(Activation kind, const at::Tensor& input,
                            const at::Tensor& gradient);

// Rotary positions for [tokens, heads, head width] tensors.
class Rotation {
 public:
  // With no frequencies it changes nothing.
  Rotation(const at::Tensor& positions, const at::Tensor& frequencies);

  at::Tensor Forward(const at::Tensor& heads) const { return Turn(heads, 1); }
  at::Tensor Backward(const at::Tensor& gradient) const {
    return Turn(gradient, -1);
  }

 private:
  at::Tensor Turn(const at::Tensor& heads, int direction) const;

  at::Tensor cosine_, sine_;
};

// One place in the model where dropout happens. It is its own derivative.
struct Dropout {
  // In place, on a contiguous fp32 [..., tokens, width] tensor whose tokens
  // start at `first_token` of the batch.
  void Apply(const at::Tensor& values, int64_t first_token = 0) const;
  // The same on a copy; the tensor itself if the rate is 0.
  at::Tensor Applied(const at::Tensor& values) const;

  Device* device;
  at::Tensor token_keys;
  uint32_t site;
  double rate;
};

}  // namespace traind

#endif  // WORKER_MODEL_LAYERS_H_
