// Defines the soft cap of Gemma 2's scores and logits. Like activation-inl.h,
// this file is included once for each number type.

// Returns cap * tanh(x / cap). It gives NaN for an input that is not finite.
TRAIND_PORTABLE Real SoftCap(Real x, float cap) {
  const Real one = Splat(1.0f);
  const Real power = Exp(Min(x * Splat(-2 / cap), Splat(80.0f)));
  return Splat(cap) * (one - power) / (one + power) + x * Splat(0.0f);
}

// Returns the derivative of SoftCap, given its result. It is 0 for a result
// that a mask has replaced by minus infinity.
TRAIND_PORTABLE Real SoftCapSlope(Real capped, float cap) {
  const Real ratio = capped * Splat(1 / cap);
  const Real slope = Splat(1.0f) - ratio * ratio;
  return PositiveOrZero(slope, slope);
}
