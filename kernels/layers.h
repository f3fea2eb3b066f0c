// Describes the operations that a decoder runs between its GEMMs. They are
// fused, so that each reads and writes memory once. Arrays are contiguous and
// have the shape [tokens, width] unless a comment says otherwise. A NaN or an
// infinity in an input propagates to the output.
#ifndef KERNELS_LAYERS_H_
#define KERNELS_LAYERS_H_

#include <cstdint>
#include <variant>
#include "kernels/activation.h"
#include "kernels/cached_attention.h"
#include "kernels/divergence.h"
#include "kernels/four_bit.h"
#include "kernels/linear_attention.h"
#include "kernels/noise.h"
#include "kernels/values.h"

namespace traind::kernels {

// Adds a branch's output to the residual stream, and applies LayerNorm or
// RMSNorm to each token:
//   input  = previous + branch    (only if there is a branch)
//   rstd   = 1 / sqrt(average((input - mean)^2) + eps)
//   output = (input - mean) * rstd * (weight + weight_offset) + bias
// The call overwrites `output` and `mean_rstd`, and `input` if there is a
// branch.
struct NormCall {
  int64_t tokens, width;
  // Is true for LayerNorm. It is false for RMSNorm, which takes the mean as 0.
  bool centered;
  float eps;
  // `branch` is optional. With it, `input` is the residual stream in fp32, and
  // `previous` is read.
  Values input;
  float* previous;
  Values branch;
  // Both have the shape [width]. The bias is optional.
  Values weight, bias;
  Values output;
  // Receives each token's mean and rstd, as [tokens, 2].
  float* mean_rstd;
  // Is 1 for the norms of Gemma and Qwen3.5, whose weights start as zeros.
  float weight_offset = 0;
};

inline constexpr int kTokensPerPartialSum = 16;

// Computes the gradients of a NormCall:
//   x              = (input - mean) * rstd
//   g              = grad_output * (weight + weight_offset)
//   grad_residual += (g - average(g) - x * average(g * x)) * rstd
//   grad_weight    = the sum over tokens of grad_output * x
//   grad_bias      = the sum over tokens of grad_output
// RMSNorm omits average(g). The call adds to `grad_residual`, and overwrites
// `grad_branch` and `partial_sums`.
struct NormBackwardCall {
  TRAIND_PORTABLE int64_t groups() const {
    return DivideUp(tokens, kTokensPerPartialSum);
  }

  // These fields must be as the NormCall left them.
  int64_t tokens, width;
  bool centered;
  Values input;
  Values weight;
  const float* mean_rstd;

  Values grad_output;
  // The updated `grad_residual` is also copied to `grad_branch`, which may be
  // `grad_output`. Either is optional, and an absent `grad_residual` is zero.
  float* grad_residual;
  Values grad_branch;
  // Receives grad_weight and grad_bias for each group of kTokensPerPartialSum
  // tokens, as [groups, 2, width]. The caller adds up the groups.
  float* partial_sums;
  float weight_offset = 0;
};

// Applies an MLP's activation function f. In a gated MLP, each row of `input`
// has `width` gate values and then `width` up values. Otherwise a row has only
// the gate values, and up is taken as 1. The forward call overwrites `output`:
//   output = f(gate) * up * scale
//
// For the backward call, `output` holds grad_output on entry. The call
// overwrites `output` with the recomputed forward result, and `input` with:
//   grad_gate = grad_output * scale * up * f'(gate)
//   grad_up   = grad_output * scale * f(gate)
struct ActivateCall {
  TRAIND_PORTABLE Values InputOf(int64_t token) const {
    return input + token * (gated ? 2 : 1) * width;
  }

  int64_t tokens, width;
  Activation kind;
  bool gated;
  bool backward;
  Values input, output;
  // Is optional, and has a scale for each token. The backward call replaces
  // each by its gradient.
  float* scales = nullptr;
};

// Gathers the results of the experts that each token chose:
//   output[t] = addend[t] + the sum over j of input[rows[t][j]]
// The addend is optional, and may be `output`.
struct SumRowsCall {
  int64_t tokens, width, count;
  // Is [tokens, count].
  const int64_t* rows;
  Values input, addend, output;
};

// Applies the rotary position embedding (RoPE) to `heads` in place. For each i
// below `pairs`:
//   x, y, s         = head[i], head[pairs + i], direction * sin[i]
//   head[i]         = x * cos[i] - y * s
//   head[pairs + i] = y * cos[i] + x * s
// Any further elements of a head stay as they are.
struct RopeCall {
  int64_t tokens, pairs;
  Heads heads;
  // Holds each token's cosines and then its sines, as [tokens, 2, pairs].
  float* rope_cos_sin;
  // Is 1 for the forward pass. It is -1 for the backward pass, which applies
  // the inverse rotation to the gradient.
  float direction;
};

// Applies RMSNorm and then RoPE to the whole of each head (QK norm). The
// forward call copies its input from `heads` to `saved`, and overwrites `heads`
// with the output:
//   rstd   = 1 / sqrt(average(input^2) + eps)
//   x      = input * rstd
//   output = rope(x * (weight + weight_offset))
//
// For the backward call, `heads` holds grad_output on entry. The call
// overwrites `heads` with grad_input and `partial_sums` with grad_weight:
//   r           = inverse_rope(grad_output)
//   g           = r * (weight + weight_offset)
//   grad_input  = (g - x * average(g * x)) * rstd
//   grad_weight = the sum over a token's heads of r * x
struct HeadNormCall {
  static constexpr int64_t kWidestOnCuda = 512;

  TRAIND_PORTABLE Values SavedAt(int64_t token, int64_t head) const {
    return saved + (token * heads.count + head) * head_dim;
  }

  // `head_dim` must be even. On CUDA it must not exceed kWidestOnCuda.
  int64_t tokens, head_dim;
  float eps;
  bool backward;
  Heads heads;
  // Holds the forward call's input for the backward call, as
  // [tokens, heads, head_dim]. It has the same type as `heads`.
  Values saved;
  // All heads share this weight, of shape [head_dim].
  Values weight;
  // Has the same layout as in RopeCall, with head_dim / 2 pairs. If it is null,
  // nothing is rotated.
  float* rope_cos_sin;
  // Receives each token's grad_weight, as [tokens, head_dim]. Only the backward
  // call uses it, and the caller adds up the tokens.
  float* partial_sums;
  float weight_offset = 0;
};

// Overwrites `losses` with each token's cross-entropy:
//   wanted = (1 - label_smoothing) * one_hot(target)
//            + label_smoothing / vocab_size
//   loss   = logsumexp(logits) - sum(wanted * logits)
// If `backward` is set, the call also overwrites `logits` with the gradient of
// the summed loss:
//   grad_logits = softmax(logits) - wanted
struct CrossEntropyCall {
  int64_t tokens, vocab_size;
  Values logits;
  // Is the distance in elements from one token's logits to the next token's.
  int64_t stride;
  const int64_t* targets;
  float* losses;
  bool backward;
  // Unless it is 0, each logit x stands for softcap * tanh(x / softcap).
  float softcap = 0;
  // Is optional. It receives 1 for each token whose target has the first of the
  // highest logits, as torch.argmax picks it, and 0 for any other token or a
  // loss of NaN. The cap keeps the logits' order, so it plays no part.
  float* hits = nullptr;
  float label_smoothing = 0;
};

using LayerCall =
    std::variant<NormCall, NormBackwardCall, ActivateCall, RopeCall,
                 HeadNormCall, CrossEntropyCall, DequantizeCall, SumRowsCall,
                 ConvolutionCall, DeltaRuleCall, DivergenceCall,
                 CachedAttentionCall, NoiseCall>;

// Returns the number of parts of a call that can run independently.
inline int64_t TasksOf(const auto& call) { return call.tokens; }
inline int64_t TasksOf(const DequantizeCall& call) {
  return DivideUp(call.elements, DequantizeCall::kTaskSize);
}

}  // namespace traind::kernels

#endif  // KERNELS_LAYERS_H_
