// Defines macros and helpers for code that compiles for both the host and CUDA.
#ifndef KERNELS_PORTABLE_H_
#define KERNELS_PORTABLE_H_

#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define TRAIND_PORTABLE __host__ __device__ __forceinline__
#else
#define TRAIND_PORTABLE inline __attribute__((always_inline))
#endif

// TRAIND_UNROLL unrolls a short loop whose index must be a compile-time
// constant.
#if defined(__CUDA_ARCH__)
#define TRAIND_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__)
#define TRAIND_UNROLL
#else
#define TRAIND_UNROLL _Pragma("GCC unroll 8")
#endif

namespace traind::kernels {

// A block has this many elements. Optimizer state is quantized, norms are
// summed and tensors are aligned in whole blocks.
inline constexpr int kBlockSize = 256;

TRAIND_PORTABLE int64_t DivideUp(int64_t count, int64_t unit) {
  return (count + unit - 1) / unit;
}

TRAIND_PORTABLE int64_t RoundUp(int64_t count, int64_t unit) {
  return DivideUp(count, unit) * unit;
}

TRAIND_PORTABLE int64_t BlocksFor(int64_t elements) {
  return DivideUp(elements, kBlockSize);
}

TRAIND_PORTABLE uint32_t BitsOf(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

TRAIND_PORTABLE float FloatOf(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

template <typename T>
TRAIND_PORTABLE T Max(T a, T b) {
  return a > b ? a : b;
}

template <typename T>
TRAIND_PORTABLE T Min(T a, T b) {
  return a < b ? a : b;
}

}  // namespace traind::kernels

#endif  // KERNELS_PORTABLE_H_
