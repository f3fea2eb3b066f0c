// Applies any of the optimizer rules of kernels/rules/ to one element, or to
// one vector of elements. This file has no include guard and no namespace,
// because it is included once for each kind of number (see scalar.h). Include
// kernels/rule.h first.

// Returns beta * mean + gain * sample. Most rules update their states with it.
TRAIND_PORTABLE Real RunningMean(float beta, Real mean, float gain,
                                 Real sample) {
  return Fma(Splat(beta), mean, Splat(gain) * sample);
}

#include "kernels/rules/table-inl.h"

// Calls `visit` with a value whose type is the rule that `kind` stands for.
template <size_t kIndex = 0, typename Visitor>
auto WithRule(RuleKind kind, Visitor visit) {
  if constexpr (kIndex + 1 < std::tuple_size_v<Rules>) {
    if (static_cast<size_t>(kind) != kIndex)
      return WithRule<kIndex + 1>(kind, visit);
  }
  return visit(std::tuple_element_t<kIndex, Rules>());
}

// Returns the gradient that the rule sees: scaled, and with any L2 penalty.
TRAIND_PORTABLE Real EffectiveGradient(const TensorStep& step, Real gradient,
                                       Real parameter) {
  const Real scaled = Splat(step.gradient_scale) * gradient;
  return step.l2 == 0 ? scaled : Fma(Splat(step.l2), parameter, scaled);
}

// Returns the parameter after any decoupled decay and the step.
TRAIND_PORTABLE Real Moved(const TensorStep& step, Real parameter,
                           Real direction) {
  return Fma(Splat(-step.rate), direction, Splat(step.keep) * parameter);
}

// Replaces each state whose codec is kRoot by its square root.
template <typename Rule>
TRAIND_PORTABLE void TakeRoots(Real* states) {
  constexpr StateLayout kLayout = Rule::Layout();
  TRAIND_UNROLL
  for (int s = 0; s < kLayout.states; ++s) {
    if (kLayout.codecs[s] == Codec::kRoot) states[s] = Sqrt(states[s]);
  }
}

// Runs the rule's Accumulate and Direction, which update `states` in place, and
// returns the new parameter.
template <typename Rule>
TRAIND_PORTABLE Real UpdateElement(const Step& step, const TensorStep& tensor,
                                   Real gradient, Real parameter,
                                   Real* states) {
  const Real accumulated = Rule::Accumulate(
      step, EffectiveGradient(tensor, gradient, parameter), states);
  constexpr StateLayout kLayout = Rule::Layout();
  Real rooted[kMaxStates];
  TRAIND_UNROLL
  for (int s = 0; s < kLayout.states; ++s) rooted[s] = states[s];
  TakeRoots<Rule>(rooted);
  const Real direction = Rule::Direction(step, accumulated, rooted);
  TRAIND_UNROLL
  for (int s = 0; s < kLayout.states; ++s) {
    if (kLayout.codecs[s] != Codec::kRoot) states[s] = rooted[s];
  }
  return Moved(tensor, parameter, direction);
}
