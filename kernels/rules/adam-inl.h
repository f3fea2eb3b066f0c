// Defines Adam and AdamW. LAMB is the same rule with a trust ratio in each
// tensor's learning rate.
//
// With the bias corrections c1 and c2, Adam's update is
//   lr * (m / c1) / (sqrt(v / c2) + eps)
//     = (lr * sqrt(c2) / c1) * m / (sqrt(v) + eps * sqrt(c2)).
// The host folds the corrections into the rate and into `eps` in this way.

template <bool kAmsgrad>
struct Adam : RuleDefaults {
  // PyTorch calls these states exp_avg_sq, exp_avg and max_exp_avg_sq.
  static constexpr int kSquares = 0, kMean = 1, kMaxSquares = 2;

  static bool Implements(const OptimizerOptions& options) {
    return (options.family == "adam" || options.family == "adamw" ||
            options.family == "lamb") &&
           options.amsgrad == kAmsgrad;
  }

  static bool DecouplesDecay(const OptimizerOptions& options) {
    return options.family == "adamw" || options.adam_w_mode;
  }

  // Only LAMB has a key that turns the correction off.
  static double BiasCorrection(const OptimizerOptions& options, double beta,
                               int64_t step) {
    const bool corrects = options.family != "lamb" || options.bias_correction;
    return corrects ? 1 - std::pow(beta, step) : 1;
  }

  static Step StepAt(const OptimizerOptions& options, int64_t step) {
    const double c2 = BiasCorrection(options, options.beta2, step);
    return {.beta1 = static_cast<float>(options.beta1),
            .gain1 = static_cast<float>(1 - options.beta1),
            .beta2 = static_cast<float>(options.beta2),
            .gain2 = static_cast<float>(1 - options.beta2),
            .eps = static_cast<float>(options.eps * std::sqrt(c2))};
  }

  static double RateAt(const OptimizerOptions& options, int64_t step,
                       double learning_rate) {
    const double c1 = BiasCorrection(options, options.beta1, step);
    const double c2 = BiasCorrection(options, options.beta2, step);
    return learning_rate * std::sqrt(c2) / c1;
  }

  TRAIND_PORTABLE static constexpr StateLayout Layout() {
    return {kAmsgrad ? 3 : 2, {Codec::kRoot, Codec::kRatio, Codec::kRoot}};
  }

  TRAIND_PORTABLE static Real Accumulate(const Step& step, Real gradient,
                                         Real* states) {
    states[kMean] =
        RunningMean(step.beta1, states[kMean], step.gain1, gradient);
    states[kSquares] = RunningMean(step.beta2, states[kSquares], step.gain2,
                                   gradient * gradient);
    if (kAmsgrad)
      states[kMaxSquares] = Max(states[kMaxSquares], states[kSquares]);
    return gradient;
  }

  TRAIND_PORTABLE static Real Direction(const Step& step, Real /*accumulated*/,
                                        Real* states) {
    return states[kMean] /
           (states[kAmsgrad ? kMaxSquares : kSquares] + Splat(step.eps));
  }
};
