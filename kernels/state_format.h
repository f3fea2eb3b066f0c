// The 8-bit optimizer state, element by element; docs/optimizers.md describes
// it. Zeroed bytes decode to zero moments.
#ifndef KERNELS_STATE_FORMAT_H_
#define KERNELS_STATE_FORMAT_H_

#include <cmath>
#include <cstdint>

#include "kernels/portable.h"

namespace traind::kernels {

// Of a block of roots r = sqrt(v): a code is r's bit pattern, shifted right by
// `shift`, less `base`.
struct RootHeader {
  uint32_t base : 24;
  uint32_t shift : 8;
};

// A block of AdamW's moments. The first is stored relative to the root, so the
// step that the two imply keeps its precision however small both are.
struct alignas(8) QuantizedBlock {
  int8_t ratios[kBlockSize];
  uint8_t roots[kBlockSize];
  float ratio_scale;
  RootHeader root_header;
};
static_assert(sizeof(QuantizedBlock) == 520);

struct alignas(16) FloatBlock {
  float first[kBlockSize];
  float second[kBlockSize];
};

// Keeps the ratio defined where the root is 0.
inline constexpr float kRootFloor = 0x1p-56f;

inline constexpr uint32_t kDitherPerElement = 0xC13FA9A9;
inline constexpr uint32_t kDitherPerStep = 0x9E3779B9;

// Rounding noise. It depends on the index in the whole tensor and on the step
// alone, so replicas, thread counts and devices agree.
TRAIND_PORTABLE uint32_t Dither(int64_t index, uint32_t step) {
  return static_cast<uint32_t>(index) * kDitherPerElement +
         step * kDitherPerStep;
}

// What to take the minimum of: a zero root wraps round and drops out.
TRAIND_PORTABLE uint32_t RootMinimumKey(float root) { return BitsOf(root) - 1; }

// From the largest root's bits, and the least RootMinimumKey.
TRAIND_PORTABLE RootHeader MakeRootHeader(uint32_t highest,
                                          uint32_t least_key) {
  const uint32_t cell = (highest - (least_key + 1)) / 253;
  int shift = 14;
  while (shift < 20 && (cell >> shift) != 0) ++shift;
  const int base = Larger(static_cast<int>(highest >> shift) - 254, 0);
  return {static_cast<uint32_t>(base), static_cast<uint32_t>(shift)};
}

TRAIND_PORTABLE uint8_t EncodeRoot(float root, RootHeader header,
                                   uint32_t dither) {
  if (root == 0) return 0;
  const uint32_t rounded =
      (BitsOf(root) + (dither >> (32 - header.shift))) >> header.shift;
  return Larger(static_cast<int>(rounded) - static_cast<int>(header.base), 1);
}

TRAIND_PORTABLE float DecodeRoot(uint8_t code, RootHeader header) {
  if (code == 0) return 0;
  return FloatOf(static_cast<uint32_t>(code + header.base) << header.shift);
}

TRAIND_PORTABLE float MakeRatioScale(float largest_magnitude) {
  return Larger(largest_magnitude, 1e-30f) / 127;
}

TRAIND_PORTABLE int8_t EncodeRatio(float ratio, float inverse_scale,
                                   uint32_t dither) {
  const float noise = static_cast<int32_t>(dither << 8) * 0x1p-32f;
  const float code = rintf(fmaf(ratio, inverse_scale, noise));
  return static_cast<int8_t>(Smaller(Larger(code, -128.0f), 127.0f));
}

TRAIND_PORTABLE float DecodeFirstMoment(int8_t code, float scale, float root) {
  return code * scale * (root + kRootFloor);
}

}  // namespace traind::kernels

#endif  // KERNELS_STATE_FORMAT_H_
