// Defines the activation functions and their derivatives. Like rules-inl.h,
// this file is included once for each number type. The including namespace must
// also supply Exp(x) and PositiveOrZero(test, value), which returns 0 if test
// <= 0 and `value` otherwise, even if `test` is NaN.

// Holds f(x) and the derivative f'(x).
struct Activated {
  Real value, slope;
};

// Returns x * sigmoid(z) and its derivative by x. `z_slope` is dz/dx.
TRAIND_PORTABLE Activated TimesSigmoid(Real x, Real z, Real z_slope) {
  const Real one = Splat(1.0f);
  const Real sigmoid = one / (one + Exp(Min(Splat(0.0f) - z, Splat(80.0f))));
  const Real value = x * sigmoid;
  return {value, sigmoid + value * (one - sigmoid) * z_slope};
}

// Computes x * Phi(x), where Phi is the normal distribution function. Its tail
// comes from formula 7.1.26 of Abramowitz and Stegun, which is accurate to
// 1e-7.
TRAIND_PORTABLE Activated Gelu(Real x) {
  const Real one = Splat(1.0f);
  const Real t = one / (one + Splat(0.3275911f * 0.70710678f) * Abs(x));
  Real series = Splat(1.061405429f) * t - Splat(1.453152027f);
  series = series * t + Splat(1.421413741f);
  series = series * t - Splat(0.284496736f);
  series = series * t + Splat(0.254829592f);
  const Real bell = Exp(Splat(-0.5f) * x * x);
  const Real tail = Splat(0.5f) * series * t * bell;
  const Real below = tail + PositiveOrZero(x, one - tail - tail);
  return {x * below, below + x * bell * Splat(0.39894228f)};
}

TRAIND_PORTABLE Activated Activate(Activation kind, Real x) {
  const Real one = Splat(1.0f);
  if (kind == Activation::kSilu) return TimesSigmoid(x, x, one);
  if (kind == Activation::kGelu) return Gelu(x);
  if (kind == Activation::kRelu)
    return {PositiveOrZero(x, x), PositiveOrZero(x, one)};
  // The tanh approximation of GELU uses (1 + tanh(u)) / 2 = sigmoid(2 u).
  const Real factor = Splat(2 * 0.79788456f);
  const Real square = Splat(0.044715f) * x * x;
  return TimesSigmoid(x, factor * x * (one + square),
                      factor * (one + Splat(3.0f) * square));
}
