// The update rules, each written once for every storage and device. It has no
// guard and no namespace, and is included once for each kind of number: see
// scalar.h.
//
// A rule has a Layout and two halves, which both may change its states:
//   Gather     takes the gradient in, with only sums and products
//   Direction  turns what Gather returned into the direction of the step; it is
//              given each mean of squares as its root, and leaves those alone
// With 8-bit state on a CPU they are separate loops, which share out the work
// of the divider.

TRAIND_PORTABLE Real RunningMean(float beta, Real mean, float gain,
                                 Real sample) {
  return Fma(Splat(beta), mean, Splat(gain) * sample);
}

// Also LARS, with the trust ratio in the gradient's scale.
template <bool kMomentum>
struct Sgd {
  TRAIND_PORTABLE static constexpr StateLayout Layout() {
    return {kMomentum ? 1 : 0, {Codec::kSigned}};
  }

  TRAIND_PORTABLE static Real Gather(const Step& step, Real gradient,
                                     Real* states) {
    if (!kMomentum) return gradient;
    states[0] = RunningMean(step.beta1, states[0], step.gain1, gradient);
    return step.nesterov ? Fma(Splat(step.beta1), states[0], gradient)
                         : states[0];
  }

  TRAIND_PORTABLE static Real Direction(const Step& /*step*/, Real gathered,
                                        Real* /*states*/) {
    return gathered;
  }
};

// Also AdamW, and LAMB with the trust ratio in the rate. The bias corrections
// are in `eps` and in the rate.
template <bool kAmsgrad>
struct Adam {
  static constexpr int kSquares = 0, kMean = 1, kPeak = 2;

  TRAIND_PORTABLE static constexpr StateLayout Layout() {
    return {kAmsgrad ? 3 : 2, {Codec::kRoot, Codec::kRatio, Codec::kRoot}};
  }

  TRAIND_PORTABLE static Real Gather(const Step& step, Real gradient,
                                     Real* states) {
    states[kMean] =
        RunningMean(step.beta1, states[kMean], step.gain1, gradient);
    states[kSquares] = RunningMean(step.beta2, states[kSquares], step.gain2,
                                   gradient * gradient);
    if (kAmsgrad) states[kPeak] = Max(states[kPeak], states[kSquares]);
    return gradient;
  }

  TRAIND_PORTABLE static Real Direction(const Step& step, Real /*gathered*/,
                                        Real* states) {
    return states[kMean] /
           (states[kAmsgrad ? kPeak : kSquares] + Splat(step.eps));
  }
};

// Also Adagrad, with beta2 = gain2 = 1. The centred form keeps the variance
// itself, as a difference of two rounded states could be negative.
template <bool kCentered, bool kMomentum>
struct RmsProp {
  static constexpr int kSquares = 0, kMean = 1, kVelocity = kCentered ? 2 : 1;

  TRAIND_PORTABLE static constexpr StateLayout Layout() {
    return {1 + kCentered + kMomentum,
            {Codec::kRoot, kCentered ? Codec::kWideSigned : Codec::kSigned,
             Codec::kSigned}};
  }

  TRAIND_PORTABLE static Real Gather(const Step& step, Real gradient,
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

  TRAIND_PORTABLE static Real Direction(const Step& step, Real gathered,
                                        Real* states) {
    const Real scaled = gathered / (states[kSquares] + Splat(step.eps));
    if (!kMomentum) return scaled;
    states[kVelocity] = Fma(Splat(step.beta1), states[kVelocity], scaled);
    return states[kVelocity];
  }
};

struct Lion {
  TRAIND_PORTABLE static constexpr StateLayout Layout() {
    return {1, {Codec::kWideSigned}};
  }

  TRAIND_PORTABLE static Real Gather(const Step& step, Real gradient,
                                     Real* states) {
    const Real blend = RunningMean(step.beta1, states[0], step.gain1, gradient);
    states[0] = RunningMean(step.beta2, states[0], step.gain2, gradient);
    return blend;
  }

  TRAIND_PORTABLE static Real Direction(const Step& /*step*/, Real gathered,
                                        Real* /*states*/) {
    const Word sign = BitsOf(gathered) & Splat(0x80000000u);
    return FloatOf(ZeroUnless(BitsOf(Abs(gathered)), sign | Splat(kBitsOfOne)));
  }
};

TRAIND_PORTABLE Real EffectiveGradient(const TensorStep& step, Real gradient,
                                       Real parameter) {
  const Real scaled = Splat(step.gradient_scale) * gradient;
  return step.l2 == 0 ? scaled : Fma(Splat(step.l2), parameter, scaled);
}

TRAIND_PORTABLE Real Moved(const TensorStep& step, Real parameter,
                           Real direction) {
  return Fma(Splat(-step.rate), direction, Splat(step.keep) * parameter);
}

template <typename Rule>
TRAIND_PORTABLE void TakeRoots(Real* states) {
  constexpr StateLayout kLayout = Rule::Layout();
  TRAIND_UNROLL
  for (int s = 0; s < kLayout.states; ++s) {
    if (kLayout.codecs[s] == Codec::kRoot) states[s] = Sqrt(states[s]);
  }
}

// Both halves. Returns the new parameter.
template <typename Rule>
TRAIND_PORTABLE Real UpdateElement(const Step& step, const TensorStep& tensor,
                                   Real gradient, Real parameter,
                                   Real* states) {
  const Real gathered = Rule::Gather(
      step, EffectiveGradient(tensor, gradient, parameter), states);
  constexpr StateLayout kLayout = Rule::Layout();
  Real rooted[kMaxStates];
  TRAIND_UNROLL
  for (int s = 0; s < kLayout.states; ++s) rooted[s] = states[s];
  TakeRoots<Rule>(rooted);
  const Real direction = Rule::Direction(step, gathered, rooted);
  TRAIND_UNROLL
  for (int s = 0; s < kLayout.states; ++s) {
    if (kLayout.codecs[s] != Codec::kRoot) states[s] = rooted[s];
  }
  return Moved(tensor, parameter, direction);
}

// Calls `visit` with a value of the rule's type.
template <typename Visitor>
auto WithRule(RuleKind rule, Visitor visit) {
  switch (rule) {
    case RuleKind::kSgd:
      return visit(Sgd<false>());
    case RuleKind::kSgdMomentum:
      return visit(Sgd<true>());
    case RuleKind::kAdam:
      return visit(Adam<false>());
    case RuleKind::kAmsgrad:
      return visit(Adam<true>());
    case RuleKind::kRmsProp:
      return visit(RmsProp<false, false>());
    case RuleKind::kRmsPropMomentum:
      return visit(RmsProp<false, true>());
    case RuleKind::kCenteredRmsProp:
      return visit(RmsProp<true, false>());
    case RuleKind::kCenteredRmsPropMomentum:
      return visit(RmsProp<true, true>());
    case RuleKind::kLion:
      break;
  }
  return visit(Lion());
}
