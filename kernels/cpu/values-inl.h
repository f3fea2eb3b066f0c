// Loads and stores SIMD vectors of fp32 or bf16 values, and defines the
// elementwise functions that the layer kernels apply to them.
#if defined(KERNELS_CPU_VALUES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_VALUES_INL_H_
#undef KERNELS_CPU_VALUES_INL_H_
#else
#define KERNELS_CPU_VALUES_INL_H_
#endif

#include <limits>

#include "kernels/cpu/simd-inl.h"
#include "kernels/dropout.h"
#include "kernels/values.h"

HWY_BEFORE_NAMESPACE();
namespace traind::kernels::cpu::HWY_NAMESPACE {

inline constexpr hn::Rebind<hwy::bfloat16_t, decltype(kF32)> kBf16;
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Loads one vector from index `i` of a row of `end` elements. Lanes past the
// end are 0.
HWY_INLINE Real Load(Values row, int64_t i, int64_t end) {
  const bool whole = end - i >= kLanes;
  if (row.bf16) {
    const auto* from = static_cast<const hwy::bfloat16_t*>(row.data) + i;
    return hn::PromoteTo(
        kF32, whole ? hn::LoadU(kBf16, from) : hn::LoadN(kBf16, from, end - i));
  }
  const float* from = static_cast<const float*>(row.data) + i;
  return whole ? Load(from) : hn::LoadN(kF32, from, end - i);
}

HWY_INLINE void Store(Real value, Values row, int64_t i, int64_t end) {
  const bool whole = end - i >= kLanes;
  if (row.bf16) {
    auto* to = static_cast<hwy::bfloat16_t*>(row.data) + i;
    const auto rounded = hn::DemoteTo(kBf16, value);
    return whole ? hn::StoreU(rounded, kBf16, to)
                 : hn::StoreN(rounded, kBf16, to, end - i);
  }
  float* to = static_cast<float*>(row.data) + i;
  return whole ? Store(value, to) : hn::StoreN(value, kF32, to, end - i);
}

// Returns `value` with `filler` in the lanes that are past the end of the row.
HWY_INLINE Real Within(Real value, int64_t i, int64_t end, float filler) {
  if (end - i >= kLanes) return value;
  return hn::IfThenElse(hn::FirstN(kF32, end - i), value, Splat(filler));
}

HWY_INLINE Real Iota(int first) { return hn::Iota(kF32, first); }

HWY_INLINE float SumOfLanes(Real value) { return hn::ReduceSum(kF32, value); }

HWY_INLINE Real PositiveOrZero(Real test, Real value) {
  return hn::IfThenZeroElse(test <= hn::Zero(kF32), value);
}

// Returns e^x for x up to 88. Unlike Highway's Exp, it propagates NaN. It
// returns 0 below -60, so that no later multiplication meets a slow subnormal.
HWY_INLINE Real Exp(Real x) {
  // Adding this constant leaves the nearest integer in the low mantissa bits.
  const Real shift = Splat(0x1.8p23f);
  const Real shifted = hn::MulAdd(x, Splat(1.44269504f), shift);
  const Real octaves = shifted - shift;
  // ln 2 is split in two parts. The first has so few bits that its product is
  // exact.
  Real rest = hn::NegMulAdd(octaves, Splat(0.693359375f), x);
  rest = hn::NegMulAdd(octaves, Splat(-2.12194440e-4f), rest);
  Real series = Splat(1.0f / 720);
  series = hn::MulAdd(series, rest, Splat(1.0f / 120));
  series = hn::MulAdd(series, rest, Splat(1.0f / 24));
  series = hn::MulAdd(series, rest, Splat(1.0f / 6));
  series = hn::MulAdd(series, rest, Splat(0.5f));
  series = hn::MulAdd(series, rest, Splat(1.0f));
  series = hn::MulAdd(series, rest, Splat(1.0f));
  const Real power = FloatOf(hn::ShiftLeft<23>(BitsOf(shifted) + Splat(127u)));
  return hn::IfThenZeroElse(x < Splat(-60.0f), series * power);
}

HWY_INLINE Word MixLanes(Word x) {
  x = (x ^ hn::ShiftRight<16>(x)) * Splat(kMixFactor1);
  x = (x ^ hn::ShiftRight<15>(x)) * Splat(kMixFactor2);
  return x ^ hn::ShiftRight<16>(x);
}

// Applies dropout to a vector. `inner` and `outer` hold each lane's
// DropoutRowKey, with the lane's column already added to `inner`.
HWY_INLINE Real Dropped(const DropoutCall& call, Word inner, Word outer,
                        Real value) {
  const Word draw = MixLanes(MixLanes(inner) ^ outer);
  return hn::IfThenZeroElse(
      hn::RebindMask(kF32, draw < Splat(call.threshold())),
      value * Splat(call.scale()));
}

}  // namespace traind::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // KERNELS_CPU_VALUES_INL_H_
