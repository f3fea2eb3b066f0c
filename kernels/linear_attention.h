// Describes the two kernels of a gated delta net, which is the linear attention
// of Qwen3.5. In both, a segment of a packed sequence sees nothing of another.
#ifndef KERNELS_LINEAR_ATTENTION_H_
#define KERNELS_LINEAR_ATTENTION_H_

#include <cstdint>

#include "kernels/activation.h"
#include "kernels/values.h"

namespace traind::kernels {

// Applies a causal depthwise convolution, and then an activation function f:
//   sum[t]    = the sum over b of weight[taps - 1 - b] * input[t - b]
//   output[t] = f(sum[t])
// It leaves out each b that reaches back past the start of the token's segment.
struct ConvolutionCall {
  // A task covers this many tokens and columns.
  static constexpr int64_t kTaskTokens = 16;
  static constexpr int64_t kTaskColumns = 256;

  // The backward pass is the last three stages, in this order.
  enum class Stage {
    kForward,
    // Replaces the gradient of `output`, which that holds, by that of `sum`.
    kGradSum,
    // Overwrites `partial_sums`.
    kGradWeight,
    // Overwrites `input` with its gradient.
    kGradInput,
  };

  TRAIND_PORTABLE int64_t groups() const {
    return DivideUp(tokens, kTaskTokens);
  }
  TRAIND_PORTABLE Values InputOf(int64_t token) const {
    return input + token * input_stride;
  }
  TRAIND_PORTABLE Values OutputOf(int64_t token) const {
    return output + token * width;
  }
  // Returns the weights for the token that is `back` tokens earlier.
  TRAIND_PORTABLE Values WeightOf(int64_t back) const {
    return {weight + (taps - 1 - back) * width};
  }
  TRAIND_PORTABLE bool Sees(int64_t token, int64_t back) const {
    return token < tokens && back <= positions[token];
  }

  int64_t tokens, width, taps;
  Activation kind;
  Stage stage;
  // Holds each token's position in its segment.
  const int64_t* positions;
  Values input;
  int64_t input_stride;
  // Is [taps, width].
  float* weight;
  Values output;
  // Receives the weight's gradient from each group of kTaskTokens tokens, as
  // [groups, taps, width]. The caller adds up the groups.
  float* partial_sums;
};

inline int64_t TasksOf(const ConvolutionCall& call) {
  return call.groups() * DivideUp(call.width, ConvolutionCall::kTaskColumns);
}

// Runs the gated delta rule. Each value head has a [key_dim, value_dim] state S
// in fp32, which is zero at the start of a segment. For each token:
//   k      = key / sqrt(sum(key^2) + kEps)
//   q      = query / sqrt(sum(query^2) + kEps) / sqrt(key_dim)
//   S     *= exp(log_decay)
//   S     += k (beta * (value - S^T k))^T
//   output = S^T q
// Consecutive value heads share a query head and a key head.
//
// The forward call overwrites `output`. For the backward call, `output` holds
// grad_output. That call overwrites the three `grad_` arrays, and replaces
// `log_decay` and `beta` by their gradients.
struct DeltaRuleCall {
  static constexpr float kEps = 1e-6f;
  // A segment is computed in chunks of this many tokens.
  static constexpr int kChunk = 64;
  // These count the arrays in which one head works on a chunk.
  static constexpr int kKeyArrays = 5, kValueArrays = 5, kSquareArrays = 6;
  static constexpr int kTokenArrays = 9, kStateArrays = 2;

  // Returns the floats that those arrays take.
  TRAIND_PORTABLE static int64_t ScratchOf(int64_t key_dim, int64_t value_dim) {
    return kChunk * (kKeyArrays * key_dim + kValueArrays * value_dim +
                     kSquareArrays * kChunk + kTokenArrays) +
           RoundUp(kStateArrays * key_dim * value_dim + key_dim, kChunk);
  }

  TRAIND_PORTABLE int64_t KeyHead(int64_t head) const {
    return head / (value.count / key.count);
  }
  // Returns the state before the chunk that starts at `token`. A segment's
  // first chunk has none, so no two chunks share a place.
  TRAIND_PORTABLE float* StateBefore(int64_t token, int64_t head) const {
    return states +
           ((token / kChunk - 1) * value.count + head) * key_dim * value_dim;
  }

  // Segment i holds the tokens [cu_seqlens[i], cu_seqlens[i + 1]).
  const int32_t* cu_seqlens;
  int64_t segments, key_dim, value_dim;
  bool backward;
  Heads query, key, value, output;
  // These are [tokens, value heads].
  float* log_decay;
  float* beta;
  // Is [tokens / kChunk, value heads, key_dim, value_dim]. The forward call
  // writes it unless it is null, and the backward call reads it.
  float* states;
  // Serves generation, with a single segment. If it is not null, the forward
  // call starts from this [value heads, key_dim, value_dim] state and updates
  // it.
  float* running_state;
  // Each has a head for every value head, and the caller adds up those that
  // share a key head. An input with as many heads may be its own gradient.
  Heads grad_query, grad_key, grad_value;
  // CUDA works on `workers` heads at once, and needs ScratchOf floats for each.
  float* scratch;
  int64_t workers;
};

// A task is one value head of one segment.
TRAIND_PORTABLE int64_t TasksOf(const DeltaRuleCall& call) {
  return call.segments * call.value.count;
}

// Is a strided view of a small fp32 matrix. One of the strides is 1.
struct FloatMatrix {
  TRAIND_PORTABLE FloatMatrix t() const {
    return {data, columns, rows, column_stride, row_stride};
  }
  TRAIND_PORTABLE float& operator()(int row, int column) const {
    return data[row * row_stride + column * column_stride];
  }

  float* data;
  int rows, columns, row_stride;
  int column_stride = 1;
};

}  // namespace traind::kernels

#endif  // KERNELS_LINEAR_ATTENTION_H_
