// What source needs in order to compile for both the host and CUDA.
#ifndef KERNELS_PORTABLE_H_
#define KERNELS_PORTABLE_H_

#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define TRAIND_PORTABLE __host__ __device__ __forceinline__
#else
#define TRAIND_PORTABLE inline
#endif

#ifdef __CUDA_ARCH__
#define TRAIND_UNROLL _Pragma("unroll")
#else
#define TRAIND_UNROLL
#endif

namespace traind::kernels {

// Elements in a block: the unit of quantisation, of norms and of alignment.
inline constexpr int kBlockSize = 256;

TRAIND_PORTABLE int64_t BlocksFor(int64_t elements) {
  return (elements + kBlockSize - 1) / kBlockSize;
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
TRAIND_PORTABLE T Larger(T a, T b) {
  return a > b ? a : b;
}

template <typename T>
TRAIND_PORTABLE T Smaller(T a, T b) {
  return a < b ? a : b;
}

}  // namespace traind::kernels

#endif  // KERNELS_PORTABLE_H_
