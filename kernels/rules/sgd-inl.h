// Defines SGD, whose only state is the momentum buffer, if it has momentum.
// LARS is the same rule with a trust ratio in each tensor's gradient scale.

template <bool kMomentum>
struct Sgd : RuleDefaults {
  static bool Implements(const OptimizerOptions& options) {
    return (options.family == "sgd" || options.family == "lars") &&
           (options.momentum > 0) == kMomentum;
  }

  static Step StepAt(const OptimizerOptions& options, int64_t step) {
    // As in PyTorch, the first gradient is not dampened.
    return {.beta1 = static_cast<float>(options.momentum),
            .gain1 = static_cast<float>(step == 1 ? 1 : 1 - options.dampening),
            .nesterov = options.nesterov};
  }

  TRAIND_PORTABLE static constexpr StateLayout Layout() {
    return {kMomentum ? 1 : 0, {Codec::kSigned}};
  }

  TRAIND_PORTABLE static Real Accumulate(const Step& step, Real gradient,
                                         Real* states) {
    if (!kMomentum) return gradient;
    states[0] = RunningMean(step.beta1, states[0], step.gain1, gradient);
    return step.nesterov ? Fma(Splat(step.beta1), states[0], gradient)
                         : states[0];
  }

  TRAIND_PORTABLE static Real Direction(const Step& /*step*/, Real accumulated,
                                        Real* /*states*/) {
    return accumulated;
  }
};
