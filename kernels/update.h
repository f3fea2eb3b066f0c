// Defines the arguments of the fused optimizer kernel. In one pass, the kernel
// scales the gradient, dequantizes the state, applies an optimizer rule and
// quantizes the state again. It overwrites the parameters and the state, and
// leaves the gradients as they are.
#ifndef KERNELS_UPDATE_H_
#define KERNELS_UPDATE_H_

#include <cmath>
#include <cstdint>

#include "kernels/portable.h"
#include "kernels/state_format.h"

namespace traind::kernels {

// Identifies a rule by its position in rules/table-inl.h. State files hold this
// number.
enum class RuleKind : uint32_t {};

// Holds the scalars that all tensors share in an optimizer step. The host
// computes them, because a device's pow would give different bits.
struct Step {
  RuleKind rule;
  // Steps are numbered from 1.
  uint32_t number;
  // A running mean becomes beta * mean + gain * sample.
  float beta1, gain1;
  float beta2, gain2;
  float eps;
  // Is added to the squared gradient. It carries Adagrad's
  // initial_accumulator_value in the first step, and is 0 afterwards.
  float squares_start;
  bool nesterov;
  // A trial step changes no parameter or state. It only writes each segment's
  // `old_squares` and `new_squares`, which give the norms for the trust ratio
  // of LAMB and LARS.
  bool trial;
};

// Holds one tensor's scalars for a step. For a parameter p, the rule receives g
// = gradient_scale * gradient + l2 * p and returns a direction d. Then p
// becomes keep * p - rate * d.
struct TensorStep {
  // A NaN `gradient_scale` leaves the tensor and its state unchanged. This lets
  // the device skip a step without synchronizing with the host.
  TRAIND_PORTABLE bool skips() const { return std::isnan(gradient_scale); }

  float gradient_scale;
  float l2;
  float keep;
  float rate;
};

// Describes consecutive whole blocks of one tensor. A tensor's last block is
// padded with zero parameters and zero gradients, which stay zero. Every array
// must be aligned to 16 bytes.
struct Segment {
  // `exact` holds fp32 parameters and `rounded` holds bf16 ones. Either may be
  // null. If both are set, `exact` is the master copy and `rounded` only
  // receives its nearest values. If only `rounded` is set, it is updated with
  // stochastic rounding.
  float* exact;
  uint16_t* rounded;
  const float* gradients;
  // Points to one QuantizedBlock for each block if `quantized` is set, and to
  // one FloatBlock otherwise.
  void* state;
  // In a trial step, these receive each block's sum of squared parameters,
  // before the update and as it would be after it.
  float* old_squares;
  float* new_squares;
  // Is the index of the segment's first element in its tensor.
  int64_t offset;
  int64_t blocks;
  // Counts the blocks of all earlier segments of the same call.
  int64_t blocks_before;
  TensorStep step;
  bool quantized;
};

template <int kStates>
TRAIND_PORTABLE FloatBlock<kStates>& FloatState(const Segment& segment,
                                                int64_t block) {
  return static_cast<FloatBlock<kStates>*>(segment.state)[block];
}

template <int kStates>
TRAIND_PORTABLE QuantizedBlock<kStates>& QuantizedState(const Segment& segment,
                                                        int64_t block) {
  return static_cast<QuantizedBlock<kStates>*>(segment.state)[block];
}

// Returns the segment that holds `block`, which is counted across all segments.
TRAIND_PORTABLE const Segment& FindSegment(const Segment* segments, int count,
                                           int64_t block) {
  int low = 0;
  while (count > 1) {
    const int half = count / 2;
    if (segments[low + half].blocks_before <= block) low += half;
    count -= half;
  }
  return segments[low];
}

// Describes one launch of the optimizer kernel. No segment may be empty.
struct UpdateCall {
  Step step;
  const Segment* segments;
  int count;
  // Counts the blocks of all segments together.
  int64_t blocks;
};

}  // namespace traind::kernels

#endif  // KERNELS_UPDATE_H_
