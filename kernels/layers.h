// What a decoder does between its matrix products, fused so that each reads and
// writes memory once. Arrays are [tokens, width] and contiguous unless they say
// otherwise. What is not finite stays so.
#ifndef KERNELS_LAYERS_H_
#define KERNELS_LAYERS_H_

#include <cstdint>
#include <variant>
#include "kernels/activation.h"
#include "kernels/values.h"

namespace traind::kernels {

// Adds a branch to the residual stream, and norms the sum.
struct NormCall {
  int64_t tokens, width;
  // A layer norm is; an RMS norm is not.
  bool centered;
  float eps;
  // The stream. With a branch, it is first set to `previous` + `branch`.
  float* input;
  float* previous;
  Values branch;
  // [width]. There need not be a bias.
  Values weight, bias;
  Values output;
  // Receives each token's mean (0 if not centered) and inverse deviation.
  float* mean_rstd;
};

inline constexpr int kTokensPerPartialSum = 16;

struct NormBackwardCall {
  TRAIND_PORTABLE int64_t groups() const {
    return DivideUp(tokens, kTokensPerPartialSum);
  }

  // As the NormCall left them.
  int64_t tokens, width;
  bool centered;
  float* input;
  Values weight;
  const float* mean_rstd;

  Values grad_output;
  // The input's gradient is added to the stream's, and the sum is copied to
  // `grad_branch` if there is one.
  float* grad_residual;
  Values grad_branch;
  // [groups, 2, width]: each group's part of the weight's gradient, and of the
  // bias's.
  float* partial_sums;
};

// output = f(input), or with a gate f(gate) * up, where a token's input is its
// gate and then its up. Backward, `output` holds its gradient on entry; the
// call replaces that by the output, and the input by its gradient.
struct ActivateCall {
  TRAIND_PORTABLE Values InputOf(int64_t token) const {
    return input + token * (gated ? 2 : 1) * width;
  }

  int64_t tokens, width;
  Activation kind;
  bool gated;
  bool backward;
  Values input, output;
};

// Turns elements i and i + `pairs` of every head, in place.
struct RopeCall {
  int64_t tokens, pairs;
  Heads heads;
  // [tokens, 2, pairs]: cosines, then sines.
  float* rope_cos_sin;
  // 1; or -1, which is the derivative.
  float direction;
};

// Applies an RMS norm to each head and then rotates all of it, in place.
// Backward, the heads hold the output's gradient, which becomes the input's.
struct HeadNormCall {
  static constexpr int64_t kWidestOnCuda = 512;

  TRAIND_PORTABLE Values SavedAt(int64_t token, int64_t head) const {
    return saved + (token * heads.count + head) * head_dim;
  }

  // The width is even.
  int64_t tokens, head_dim;
  float eps;
  bool backward;
  Heads heads;
  // The forward call copies its input here, and the backward call reads that.
  // It has the heads' type.
  Values saved;
  // [head width]
  Values weight;
  // As in RopeCall.
  float* rope_cos_sin;
  // Only backward: [tokens, head width], each token's part of the weight's
  // gradient.
  float* partial_sums;
};

// With `backward`, it also replaces the logits by their gradient.
struct CrossEntropyCall {
  int64_t tokens, vocab_size;
  Values logits;
  // From one token's logits to the next's.
  int64_t stride;
  const int64_t* targets;
  float* losses;
  bool backward;
};

using LayerCall = std::variant<NormCall, NormBackwardCall, ActivateCall,
                               RopeCall, HeadNormCall, CrossEntropyCall>;

}  // namespace traind::kernels

#endif  // KERNELS_LAYERS_H_
