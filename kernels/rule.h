// Describes what an optimizer rule provides, and what it is given.
//
// A rule is a struct in a file of rules/, and table-inl.h there lists it. The
// reference, CPU and CUDA kernels are all generated from that struct, for fp32
// and for 8-bit state. It derives from RuleDefaults and has these static
// functions:
//
//   Implements  Returns true for the options that this rule serves.
//   StepAt      Returns the scalars that Accumulate and Direction read in a
//               step. The caller fills in `rule`, `number` and `trial`.
//   Layout      Returns the number of states, and each state's 8-bit codec.
//   Accumulate  Takes the gradient into the states, with only sums and
//               products. Its result is passed to Direction.
//   Direction   Returns the direction of the update, as TensorStep defines it.
//               It receives each state whose codec is kRoot as its square root,
//               and must not change those states. It may change the others.
//
// The first two run on the host. The last two are written over the type `Real`
// and use only the operations of kernels/scalar.h. They are separate so that
// the CPU's 8-bit kernel can put the square roots in one loop and the divisions
// in another, which spreads out the work of the processor's divider.
//
// A rule's file is included inside a namespace, once for each kind of number.
// It therefore has no include guard, no namespace and no includes of its own.
#ifndef KERNELS_RULE_H_
#define KERNELS_RULE_H_

// The files of the rules and their table rely on these includes.
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <tuple>

#include "kernels/portable.h"
#include "kernels/state_format.h"
#include "kernels/update.h"

namespace traind::kernels {

// Holds the keys of `trainer.optimizer` that the rules read. A key that the
// family does not take is 0 or false.
struct OptimizerOptions {
  // The family is the type's name without "paged_" and "_8bit".
  std::string family;
  double beta1 = 0, beta2 = 0;
  double eps = 0;
  double momentum = 0;
  double dampening = 0;
  double alpha = 0;
  double initial_accumulator_value = 0;
  double lr_decay = 0;
  bool nesterov = false;
  bool amsgrad = false;
  bool centered = false;
  bool bias_correction = false;
  bool adam_w_mode = false;
};

// A rule may replace either of these functions with its own. Steps count
// from 1.
struct RuleDefaults {
  // Returns the factor by which the direction is multiplied in a step.
  static double RateAt(const OptimizerOptions& /*options*/, int64_t /*step*/,
                       double learning_rate) {
    return learning_rate;
  }

  // Returns true if weight decay shrinks the parameter directly, as in AdamW.
  // Otherwise the decay is added to the gradient, as an L2 penalty.
  static bool DecouplesDecay(const OptimizerOptions& /*options*/) {
    return false;
  }
};

}  // namespace traind::kernels

#endif  // KERNELS_RULE_H_
