// Rounding to 8 and to 16 bits, element by element. It has no guard and no
// namespace, and is included once for each kind of number: see scalar.h.

// `code` is a byte; that of a ratio is sign-extended. `root` is state 0, as
// this function gave it.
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

// `value` comes from ToStored. The result is signed, and must be saturated to
// the range of its codes.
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
    // The bits of any root but 0 are above every code.
    return Min(Max(level, Splat(grid.base + 1)) - Splat(grid.base), bits);
  }
  const Real raised = Fma(Abs(value), Splat(grid.inverse_unit), Splat(1.0f));
  return ShiftRight(BitsOf(raised) - Splat(kBitsOfOne) + noise, grid.shift) |
         (ShiftRight(bits, 24) & Splat(128u));
}

// Each of a rule's states takes other bits of the dither.
TRAIND_PORTABLE Word DitherOfState(Word dither, int state) {
  return ShiftLeft(dither, 8 * state);
}

// All of an element's states, from their codes.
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

// Turns an element's states, after TakeRoots, into the values that are rounded,
// and takes those into their blocks' extents.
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

// Adds `nudge`, below 2^16, to the magnitude's bits, and truncates. A NaN is
// capped first: CUDA's would carry into the sign and become 0.
TRAIND_PORTABLE Word ToBf16(Real value, Word nudge) {
  const Word magnitude = Min(BitsOf(Abs(value)), Splat(0x7FC00000u));
  return ShiftRight((magnitude + nudge) | (BitsOf(value) & Splat(0x80000000u)),
                    16);
}

// Ties go to the even.
TRAIND_PORTABLE Word ToNearestBf16(Real value) {
  return ToBf16(value,
                Splat(0x7FFFu) + (ShiftRight(BitsOf(value), 16) & Splat(1u)));
}

TRAIND_PORTABLE Word ToDitheredBf16(Real value, Word dither) {
  return ToBf16(value, ShiftRight(dither, 16));
}
