// Defines the vectorized loads and stores with which the CUDA layer kernels
// access rows of fp32 or bf16 values.
#ifndef KERNELS_CUDA_PACKS_H_
#define KERNELS_CUDA_PACKS_H_

#include <cstdint>

#include "kernels/cuda/warp.h"
#include "kernels/values.h"

namespace traind::kernels::cuda {

// A pack is this many consecutive elements of a row. A lane loads or stores an
// aligned pack 16 bytes at a time.
inline constexpr int kPackSize = 8;
inline constexpr int kWarpSpan = kWarpLanes * kPackSize;

struct alignas(16) Pack {
  TRAIND_PORTABLE float& operator[](int i) { return at[i]; }
  float at[kPackSize];
};

// Holds a bf16 pack as 32-bit words, because nvcc does not split accesses to
// those.
struct alignas(16) Bf16Pack {
  uint32_t pairs[kPackSize / 2];
};

// nvcc vectorizes an access only through a pointer of the pack's type. On the
// host that would violate strict aliasing, so the host uses memcpy.
template <typename T>
TRAIND_PORTABLE T Read(const void* from) {
#ifdef __CUDA_ARCH__
  return *static_cast<const T*>(from);
#else
  T value;
  memcpy(&value, from, sizeof value);
  return value;
#endif
}

template <typename T>
TRAIND_PORTABLE void Write(T value, void* to) {
#ifdef __CUDA_ARCH__
  *static_cast<T*>(to) = value;
#else
  memcpy(to, &value, sizeof value);
#endif
}

TRAIND_PORTABLE bool IsWholePack(Values first, int64_t count) {
  return count >= kPackSize &&
         reinterpret_cast<uintptr_t>(first.data) % 16 == 0;
}

// Loads one pack from index `i` of a row of `end` elements. Elements past the
// end are `filler`.
TRAIND_PORTABLE Pack LoadPack(Values row, int64_t i, int64_t end,
                              float filler = 0) {
  const Values from = row + i;
  Pack pack;
  if (!IsWholePack(from, end - i)) {
    TRAIND_UNROLL
    for (int j = 0; j < kPackSize; ++j)
      pack[j] = i + j < end ? from.Get(j) : filler;
  } else if (from.bf16) {
    const Bf16Pack stored = Read<Bf16Pack>(from.data);
    TRAIND_UNROLL
    for (int j = 0; j < kPackSize; ++j)
      pack[j] = scalar::FromBf16(stored.pairs[j / 2] >> (j % 2 * 16));
  } else {
    pack = Read<Pack>(from.data);
  }
  return pack;
}

TRAIND_PORTABLE void StorePack(Pack pack, Values row, int64_t i, int64_t end) {
  const Values to = row + i;
  if (!IsWholePack(to, end - i)) {
    TRAIND_UNROLL
    for (int j = 0; j < kPackSize; ++j) {
      if (i + j < end) to.Set(j, pack[j]);
    }
  } else if (to.bf16) {
    Bf16Pack stored{};
    TRAIND_UNROLL
    for (int j = 0; j < kPackSize; ++j)
      stored.pairs[j / 2] |= scalar::ToNearestBf16(pack[j]) << (j % 2 * 16);
    Write(stored, to.data);
  } else {
    Write(pack, to.data);
  }
}

template <typename Task>
TRAIND_PORTABLE void ForEachElement(Task task) {
  TRAIND_UNROLL
  for (int j = 0; j < kPackSize; ++j) task(j);
}

}  // namespace traind::kernels::cuda

#endif  // KERNELS_CUDA_PACKS_H_
