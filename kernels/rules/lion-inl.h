// Defines Lion, which steps by the sign of a blend of its momentum and the
// gradient. The momentum is its only state.

struct Lion : RuleDefaults {
  static bool Implements(const OptimizerOptions& options) {
    return options.family == "lion";
  }

  static bool DecouplesDecay(const OptimizerOptions& /*options*/) {
    return true;
  }

  static Step StepAt(const OptimizerOptions& options, int64_t /*step*/) {
    return {.beta1 = static_cast<float>(options.beta1),
            .gain1 = static_cast<float>(1 - options.beta1),
            .beta2 = static_cast<float>(options.beta2),
            .gain2 = static_cast<float>(1 - options.beta2)};
  }

  TRAIND_PORTABLE static constexpr StateLayout Layout() {
    return {1, {Codec::kWideSigned}};
  }

  TRAIND_PORTABLE static Real Accumulate(const Step& step, Real gradient,
                                         Real* states) {
    const Real blend = RunningMean(step.beta1, states[0], step.gain1, gradient);
    states[0] = RunningMean(step.beta2, states[0], step.gain2, gradient);
    return blend;
  }

  // Returns 1, -1 or 0, by the sign of the blend.
  TRAIND_PORTABLE static Real Direction(const Step& /*step*/, Real accumulated,
                                        Real* /*states*/) {
    const Word sign = BitsOf(accumulated) & Splat(0x80000000u);
    return FloatOf(
        ZeroUnless(BitsOf(Abs(accumulated)), sign | Splat(kBitsOfOne)));
  }
};
