// Converts optimizer state to and from 8 bits, and weights to and from bf16.
// docs/optimizer-state.md gives the formulas. This file has no include guard
// and no namespace, because it is included once for each number type (see
// scalar.h).

// Dequantizes one byte, which must be sign-extended if the codec is kRatio.
// That codec also needs `root`, which is this function's result for state 0.
TRAIND_PORTABLE Real Decode(Codec codec, const Grid& grid, Word code,
                            Real root) {
  if (codec == Codec::kRoot) {
    const Word bits = ShiftLeft(code + Splat(grid.base), grid.shift);
    return FloatOf(grid.without_zeros ? bits : ZeroUnless(code, bits));
  }
  if (codec == Codec::kRatio) {
    return SignedToReal(code) * Splat(grid.unit) * (root + Splat(kRootFloor));
  }
  const Real raised =
      FloatOf(ShiftLeft(code & Splat(127u), grid.shift) + Splat(kBitsOfOne));
  const Real magnitude = (raised - Splat(1.0f)) * Splat(grid.unit);
  return FloatOf(BitsOf(magnitude) | ShiftLeft(code & Splat(128u), 24));
}

// Quantizes a value from ToStored, and rounds it stochastically with `dither`.
// The result is signed, and the caller must saturate it to the codec's range.
TRAIND_PORTABLE Word Encode(Codec codec, const Grid& grid, Real value,
                            Word dither) {
  if (codec == Codec::kRatio) {
    const Real noise = SignedToReal(dither) * Splat(0x1p-32f);
    return Nearest(Fma(value, Splat(grid.inverse_unit), noise));
  }
  const Word noise = ShiftRight(dither, 32 - grid.shift);
  const Word bits = BitsOf(value);
  if (codec == Codec::kRoot) {
    const Word level = ShiftRight(bits + noise, grid.shift);
    if (grid.covers_all) return level - Splat(grid.base);
    // The Min gives a zero root the code 0. It changes nothing else, because
    // the bit pattern of any other root is larger than every code.
    return Min(Max(level, Splat(grid.base + 1)) - Splat(grid.base), bits);
  }
  const Real raised = Fma(Abs(value), Splat(grid.inverse_unit), Splat(1.0f));
  return ShiftRight(BitsOf(raised) - Splat(kBitsOfOne) + noise, grid.shift) |
         (ShiftRight(bits, 24) & Splat(128u));
}

// Returns the rounding noise for one state. Each state of a rule uses different
// bits of `dither`.
TRAIND_PORTABLE Word DitherOfState(Word dither, int state) {
  return ShiftLeft(dither, 8 * state);
}

// Dequantizes all states of one element from `codes` into `states`.
template <typename Rule>
TRAIND_PORTABLE void DecodeStates(const Grid* grids, const Word* codes,
                                  Real* states) {
  constexpr StateLayout kLayout = Rule::Layout();
  Real root = Splat(0.0f);
  TRAIND_UNROLL
  for (int s = 0; s < kLayout.states; ++s) {
    const Real value = Decode(kLayout.codecs[s], grids[s], codes[s], root);
    if (s == 0) root = value;
    states[s] = kLayout.codecs[s] == Codec::kRoot ? value * value : value;
  }
}

TRAIND_PORTABLE Extent<Word> EmptyExtent() {
  return {Splat(0u), Splat(UINT32_MAX), Splat(0u)};
}

// Replaces an element's states, on which TakeRoots has run, by the values to
// quantize. It also updates `extents`, the block's statistics for each state.
template <typename Rule>
TRAIND_PORTABLE void ToStored(Real* states, Extent<Word>* extents) {
  constexpr StateLayout kLayout = Rule::Layout();
  TRAIND_UNROLL
  for (int s = 0; s < kLayout.states; ++s) {
    const Codec codec = kLayout.codecs[s];

    if (codec == Codec::kRatio) {
      states[s] = states[s] / (states[0] + Splat(kRootFloor));
    }
    const Word bits =
        BitsOf(codec == Codec::kRoot ? states[s] : Abs(states[s]));
    Extent<Word>& extent = extents[s];
    extent.highest = Max(extent.highest, bits);
    if (codec == Codec::kRoot) {
      extent.least_key = Min(extent.least_key, bits - Splat(1u));
    } else if (codec == Codec::kWideSigned) {
      extent.census = extent.census + ZeroUnless(bits, ShiftRight(bits, 23) +
                                                           Splat(kCensusCount));
    }
  }
}

TRAIND_PORTABLE Real FromBf16(Word bits) {
  return FloatOf(ShiftLeft(bits, 16));
}

// Adds `nudge`, which is below 2^16, to the magnitude's bits and truncates them
// to bf16. A NaN is capped first, because CUDA's NaN would otherwise carry into
// the sign bit and become 0.
TRAIND_PORTABLE Word ToBf16(Real value, Word nudge) {
  const Word magnitude = Min(BitsOf(Abs(value)), Splat(0x7FC00000u));
  return ShiftRight((magnitude + nudge) | (BitsOf(value) & Splat(0x80000000u)),
                    16);
}

// Rounds to the nearest bf16 value, with ties to even.
TRAIND_PORTABLE Word ToNearestBf16(Real value) {
  return ToBf16(value,
                Splat(0x7FFFu) + (ShiftRight(BitsOf(value), 16) & Splat(1u)));
}

// Rounds stochastically, with the upper 16 bits of `dither` as the noise.
TRAIND_PORTABLE Word ToDitheredBf16(Real value, Word dither) {
  return ToBf16(value, ShiftRight(dither, 16));
}
