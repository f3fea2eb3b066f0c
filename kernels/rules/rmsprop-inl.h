// Defines RMSProp. Adagrad is the same rule with a sum of squares in place of
// their running mean, which is the case beta2 = gain2 = 1.
//
// Unlike PyTorch, the centered form keeps the variance itself as its state. The
// difference of a rounded mean of squares and a rounded squared mean could be
// negative.

template <bool kCentered, bool kMomentum>
struct RmsProp : RuleDefaults {
  static constexpr int kSquares = 0, kMean = 1, kVelocity = kCentered ? 2 : 1;

  static bool Implements(const OptimizerOptions& options) {
    return (options.family == "rmsprop" || options.family == "adagrad") &&
           options.centered == kCentered && (options.momentum > 0) == kMomentum;
  }

  static Step StepAt(const OptimizerOptions& options, int64_t step) {
    const bool adagrad = options.family == "adagrad";
    return {.beta1 = static_cast<float>(options.momentum),
            .beta2 = static_cast<float>(adagrad ? 1 : options.alpha),
            .gain2 = static_cast<float>(adagrad ? 1 : 1 - options.alpha),
            .eps = static_cast<float>(options.eps),
            .squares_start = static_cast<float>(
                step == 1 ? options.initial_accumulator_value : 0)};
  }

  static double RateAt(const OptimizerOptions& options, int64_t step,
                       double learning_rate) {
    return learning_rate / (1 + (step - 1) * options.lr_decay);
  }

  TRAIND_PORTABLE static constexpr StateLayout Layout() {
    return {1 + kCentered + kMomentum,
            {Codec::kRoot, kCentered ? Codec::kWideSigned : Codec::kSigned,
             Codec::kSigned}};
  }

  TRAIND_PORTABLE static Real Accumulate(const Step& step, Real gradient,
                                         Real* states) {
    Real square = Fma(gradient, gradient, Splat(step.squares_start));
    if (kCentered) {
      const Real deviation = gradient - states[kMean];
      states[kMean] = Fma(Splat(step.gain2), deviation, states[kMean]);
      square = Splat(step.beta2) * deviation * deviation;
    }
    states[kSquares] =
        RunningMean(step.beta2, states[kSquares], step.gain2, square);
    return gradient;
  }

  TRAIND_PORTABLE static Real Direction(const Step& step, Real accumulated,
                                        Real* states) {
    const Real scaled = accumulated / (states[kSquares] + Splat(step.eps));
    if (!kMomentum) return scaled;
    states[kVelocity] = Fma(Splat(step.beta1), states[kVelocity], scaled);
    return states[kVelocity];
  }
};
