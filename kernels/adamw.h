// AdamW as one fused pass: scale the gradient, decode the state, update the
// moments and the parameter, and encode the state again.
#ifndef KERNELS_ADAMW_H_
#define KERNELS_ADAMW_H_

#include <cmath>
#include <cstdint>

#include "kernels/portable.h"
#include "kernels/state_format.h"

namespace traind::kernels {

struct AdamWOptions {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
};

// The scalars of one step. They are worked out on the host, because a device's
// pow gives other bits.
struct AdamWStep {
  // `step` counts from 1. Gradients are multiplied by `gradient_scale` first.
  static AdamWStep Make(const AdamWOptions& options, int64_t step,
                        double learning_rate, double gradient_scale) {
    const double correction1 = 1 - std::pow(options.beta1, step);
    const double correction2 = std::sqrt(1 - std::pow(options.beta2, step));
    return {
        .number = static_cast<uint32_t>(step),
        .gradient_scale = static_cast<float>(gradient_scale),
        .beta1 = static_cast<float>(options.beta1),
        .gain1 = static_cast<float>(1 - options.beta1),
        .beta2 = static_cast<float>(options.beta2),
        .gain2 = static_cast<float>(1 - options.beta2),
        .eps = static_cast<float>(options.eps * correction2),
        .rate = static_cast<float>(learning_rate * correction2 / correction1),
        .decay = static_cast<float>(1 - learning_rate * options.weight_decay)};
  }

  uint32_t number;
  float gradient_scale;
  float beta1, gain1;
  float beta2, gain2;
  // Both hold the bias corrections.
  float eps, rate;
  float decay;
};

// A run of whole blocks of one tensor. A tensor's last block is padded with
// zero parameters and zero gradients, which stay zero and affect nothing.
struct Segment {
  // Aligned to 16 bytes.
  float* parameters;
  const float* gradients;
  // One QuantizedBlock or FloatBlock for each block.
  void* state;
  // Where the run starts in its tensor, in elements.
  int64_t offset;
  int64_t blocks;
  // The blocks of all earlier segments of the same call.
  int64_t blocks_before;
  bool quantized;
  bool decays;
};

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

// The rule for one element. Returns the root of the new second moment.
TRAIND_PORTABLE float AdamWElement(const AdamWStep& step, float decay,
                                   float gradient, float& parameter,
                                   float& first, float& second) {
  const float scaled = gradient * step.gradient_scale;
  first = fmaf(step.beta1, first, step.gain1 * scaled);
  second = fmaf(step.beta2, second, step.gain2 * scaled * scaled);
  const float root = sqrtf(second);
  parameter = fmaf(-step.rate, first / (root + step.eps), parameter * decay);
  return root;
}

}  // namespace traind::kernels

#endif  // KERNELS_ADAMW_H_
