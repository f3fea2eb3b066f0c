// Defines the types and operations of kernels/scalar.h for SIMD vectors, and
// other helpers for the Highway kernels. This file is compiled once for each
// instruction set.
#if defined(KERNELS_CPU_SIMD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_SIMD_INL_H_
#undef KERNELS_CPU_SIMD_INL_H_
#else
#define KERNELS_CPU_SIMD_INL_H_
#endif

#include <hwy/highway.h>

#include <cmath>

#include "kernels/portable.h"

HWY_BEFORE_NAMESPACE();
namespace traind::kernels::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::CappedTag<float, 16> kF32;
inline constexpr hn::Rebind<int32_t, decltype(kF32)> kI32;
inline constexpr hn::Rebind<uint32_t, decltype(kF32)> kU32;
inline constexpr hn::Rebind<uint16_t, decltype(kF32)> kU16;
inline constexpr hn::Rebind<int8_t, decltype(kF32)> kI8;
inline constexpr hn::Rebind<uint8_t, decltype(kF32)> kU8;
inline constexpr int kLanes = hn::MaxLanes(kF32);

using Real = hn::Vec<decltype(kF32)>;
using Word = hn::Vec<decltype(kU32)>;

using hn::Abs;
using hn::Max;
using hn::Min;
using hn::Sqrt;

HWY_INLINE Real Splat(float value) { return hn::Set(kF32, value); }
HWY_INLINE Word Splat(uint32_t value) { return hn::Set(kU32, value); }
HWY_INLINE Real Load(const float* from) { return hn::LoadU(kF32, from); }
HWY_INLINE void Store(Real value, float* to) { hn::StoreU(value, kF32, to); }
HWY_INLINE Word BitsOf(Real value) { return hn::BitCast(kU32, value); }
HWY_INLINE Real FloatOf(Word bits) { return hn::BitCast(kF32, bits); }

HWY_INLINE Word ShiftLeft(Word word, int bits) {
  return hn::ShiftLeftSame(word, bits);
}
HWY_INLINE Word ShiftRight(Word word, int bits) {
  return hn::ShiftRightSame(word, bits);
}
HWY_INLINE Word ZeroUnless(Word test, Word word) {
  return hn::IfThenZeroElse(test == hn::Zero(kU32), word);
}
HWY_INLINE Real SignedToReal(Word word) {
  return hn::ConvertTo(kF32, hn::BitCast(kI32, word));
}
HWY_INLINE Word Nearest(Real value) {
#if HWY_TARGET <= HWY_SSE2
  // This is one instruction on x86, because it omits NearestInt's handling of
  // large values.
  return hn::BitCast(kU32, hn::NearestIntInRange(kI32, value));
#else
  return hn::BitCast(kU32, hn::NearestInt(value));
#endif
}

// Returns a * b + c with one rounding, even where Highway's MulAdd would round
// twice.
#if HWY_NATIVE_FMA
HWY_INLINE Real Fma(Real a, Real b, Real c) { return hn::MulAdd(a, b, c); }
#else
inline HWY_NOINLINE Real Fma(Real a, Real b, Real c) {
  float lanes[3][kLanes];
  Store(a, lanes[0]);
  Store(b, lanes[1]);
  Store(c, lanes[2]);
  for (int i = 0; i < kLanes; ++i) {
    lanes[2][i] = std::fma(lanes[0][i], lanes[1][i], lanes[2][i]);
  }
  return Load(lanes[2]);
}
#endif

// Returns a block's sum of squares, added in the reference's order. It avoids
// ReduceSum, whose order depends on the instruction set.
HWY_INLINE float SumOfSquares(const float* values) {
  constexpr int kHalf = kBlockSize / 2;
  Real columns[kHalf / kLanes];
  HWY_UNROLL(16)
  for (int i = 0; i < kHalf / kLanes; ++i) {
    const Real low = Load(values + i * kLanes);
    const Real high = Load(values + i * kLanes + kHalf);
    columns[i] = Fma(high, high, low * low);
  }
  HWY_UNROLL(4)
  for (int half = kHalf / kLanes / 2; half > 0; half /= 2) {
    HWY_UNROLL(8)
    for (int i = 0; i < half; ++i) columns[i] += columns[i + half];
  }
  float lanes[kLanes];
  Store(columns[0], lanes);
  HWY_UNROLL(4)
  for (int half = kLanes / 2; half > 0; half /= 2) {
    HWY_UNROLL(8)
    for (int i = 0; i < half; ++i) lanes[i] += lanes[i + half];
  }
  return lanes[0];
}

}  // namespace traind::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // KERNELS_CPU_SIMD_INL_H_
