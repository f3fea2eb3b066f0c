// Shorthands for the Highway kernels; compiled once for each instruction set.
#if defined(KERNELS_CPU_SIMD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_SIMD_INL_H_
#undef KERNELS_CPU_SIMD_INL_H_
#else
#define KERNELS_CPU_SIMD_INL_H_
#endif

#include <hwy/highway.h>

#include <cmath>

HWY_BEFORE_NAMESPACE();
namespace traind::kernels::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::CappedTag<float, 16> kF32;
inline constexpr hn::Rebind<int32_t, decltype(kF32)> kI32;
inline constexpr hn::Rebind<uint32_t, decltype(kF32)> kU32;
inline constexpr hn::Rebind<int8_t, decltype(kF32)> kI8;
inline constexpr hn::Rebind<uint8_t, decltype(kF32)> kU8;
inline constexpr int kLanes = hn::MaxLanes(kF32);

using Floats = hn::Vec<decltype(kF32)>;
using Words = hn::Vec<decltype(kU32)>;

HWY_INLINE Floats Splat(float value) { return hn::Set(kF32, value); }
HWY_INLINE Words Splat(uint32_t value) { return hn::Set(kU32, value); }

// a * b + c with one rounding, even where Highway's MulAdd would round twice.
HWY_INLINE Floats Fma(Floats a, Floats b, Floats c) {
#if HWY_NATIVE_FMA
  return hn::MulAdd(a, b, c);
#else
  float lanes[3][kLanes];
  hn::StoreU(a, kF32, lanes[0]);
  hn::StoreU(b, kF32, lanes[1]);
  hn::StoreU(c, kF32, lanes[2]);
  for (int i = 0; i < kLanes; ++i) {
    lanes[2][i] = std::fma(lanes[0][i], lanes[1][i], lanes[2][i]);
  }
  return hn::LoadU(kF32, lanes[2]);
#endif
}

}  // namespace traind::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // KERNELS_CPU_SIMD_INL_H_
