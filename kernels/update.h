// The arguments of the optimizers' kernel. In one pass it scales the gradient,
// decodes the state, applies a rule, and encodes the state again.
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

// What all tensors share in a step. Such scalars are worked out on the host,
// because a device's pow gives other bits.
struct Step {
  RuleKind rule;
  // From 1.
  uint32_t number;
  // A running mean becomes beta * mean + gain * sample.
  float beta1, gain1;
  float beta2, gain2;
  float eps;
  // Added to RMSProp's sum of squares.
  float squares_start;
  bool nesterov;
  // A trial changes nothing, and writes the segments' `old_squares` and
  // `new_squares`. That gives the norms which a trust ratio needs.
  bool trial;
};

// The rule is given g = gradient_scale * gradient + l2 * p, and returns a
// direction d. Then p becomes keep * p - rate * d.
struct TensorStep {
  // A scale that is not a number leaves the tensor and its state as they are.
  // With it a device skips a step without the host's having to wait.
  TRAIND_PORTABLE bool skips() const { return std::isnan(gradient_scale); }

  float gradient_scale;
  float l2;
  float keep;
  float rate;
};

// A run of whole blocks of one tensor. A tensor's last block is padded with
// zero parameters and zero gradients, which stay zero. Every array is aligned
// to 16 bytes.
struct Segment {
  // The parameters in fp32, in bf16, or in both. Next to `exact`, `rounded` is
  // only written, to the nearest value. Alone, it is rounded stochastically.
  float* exact;
  uint16_t* rounded;
  const float* gradients;
  // A FloatBlock or a QuantizedBlock for each block.
  void* state;
  // For a trial: each block's sum of squares of p as it is, and as it would be.
  float* old_squares;
  float* new_squares;
  // Where the run starts in its tensor, in elements.
  int64_t offset;
  int64_t blocks;
  // The blocks of all earlier segments of the same call.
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

// The segment that holds a call's `block`.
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

// The kernel's whole argument. No segment is empty.
struct UpdateCall {
  Step step;
  const Segment* segments;
  int count;
  // Of all segments together.
  int64_t blocks;
};

}  // namespace traind::kernels

#endif  // KERNELS_UPDATE_H_
