// The optimizer state's blocks and their headers; codecs-inl.h has the codes,
// and docs/optimizer-state.md describes both. Zeroed bytes decode to zeros.
#ifndef KERNELS_STATE_FORMAT_H_
#define KERNELS_STATE_FORMAT_H_

#include <cstdint>

#include "kernels/portable.h"

namespace traind::kernels {

// How one of a rule's states is kept in 8 bits.
enum class Codec {
  // A mean of squares, as its root's shortened float.
  kRoot,
  // A mean, divided by the root of state 0. The step that the two imply keeps
  // its precision however small both are.
  kRatio,
  // Signed, on a short logarithmic scale: least error in the L2 norm.
  kSigned,
  // Signed, on a scale as long as the block needs: for where small elements
  // matter as much as large ones.
  kWideSigned,
};

inline constexpr int kMaxStates = 3;

struct StateLayout {
  int states;
  Codec codecs[kMaxStates];
};

template <int kStates>
struct alignas(16) FloatBlock {
  float values[kStates][kBlockSize];
};

template <int kStates>
struct QuantizedBlock {
  uint8_t codes[kStates][kBlockSize];
  uint32_t headers[kStates];
};

constexpr int64_t BlockBytes(const StateLayout& layout, bool quantized) {
  return layout.states *
         (quantized ? sizeof(QuantizedBlock<1>) : sizeof(FloatBlock<1>));
}

// Keeps a ratio defined where the root is 0.
inline constexpr float kRootFloor = 0x1p-56f;
inline constexpr uint32_t kBitsOfOne = 0x3F800000;

// Rounding noise. It depends on the index in the whole tensor and on the step
// alone, so shards, thread counts and devices agree.
struct Dither {
  TRAIND_PORTABLE uint32_t At(int64_t index, uint32_t step) const {
    return static_cast<uint32_t>(index) * per_element + step * per_step;
  }

  uint32_t per_element;
  uint32_t per_step;
};

TRAIND_PORTABLE Dither StateDither() { return {0xC13FA9A9, 0x9E3779B9}; }
TRAIND_PORTABLE Dither ParameterDither() { return {0x91E10DA5, 0x6A09E667}; }

// What a header is made from. The words are about the bit patterns of a block's
// magnitudes, and `Word` may be a vector of partial results.
template <typename Word>
struct Extent {
  Word highest;
  // The least pattern less 1, so that zeros wrap round and drop out.
  Word least_key;
  // Over those that are not zero: kCensusCount for each, plus its exponent.
  Word census;
};
inline constexpr uint32_t kCensusCount = 1 << 20;

// With a shift below this, every root of the block lies on its grid.
inline constexpr int kWidestRootShift = 20;

TRAIND_PORTABLE uint32_t MakeRootHeader(const Extent<uint32_t>& extent) {
  const uint32_t cell = (extent.highest - (extent.least_key + 1)) / 253;
  // The cell's width in bits, from 14 to 20, read off a float's exponent.
  const float clamped = static_cast<int32_t>(
      Min(Max(cell, 1u << 13), 1u << (kWidestRootShift - 1)));
  const uint32_t shift = (BitsOf(clamped) >> 23) - 126;
  return (Max(extent.highest >> shift, 254u) - 254) | shift << 24;
}

// 4, 8 or 16 octaves, by how far the mean exponent lies below the highest.
TRAIND_PORTABLE uint32_t WideShift(const Extent<uint32_t>& extent) {
  const uint32_t count = extent.census / kCensusCount;
  const uint32_t gaps =
      count * (extent.highest >> 23) - extent.census % kCensusCount;
  return 18 + (gaps > 3 * count) + (gaps > 6 * count);
}

TRAIND_PORTABLE uint32_t MakeHeader(Codec codec,
                                    const Extent<uint32_t>& extent) {
  if (codec == Codec::kRoot) return MakeRootHeader(extent);
  const float largest = Max(FloatOf(extent.highest), 1e-30f);
  if (codec == Codec::kRatio) return BitsOf(largest / 127);
  const uint32_t shift = codec == Codec::kSigned ? 18 : WideShift(extent);
  const float unit = largest / (FloatOf(kBitsOfOne + (127 << shift)) - 1);
  // Rounding the unit up makes room for the shift.
  return (BitsOf(unit) | 31) + 1 + shift;
}

// A header, unpacked. Each codec uses some of the fields.
struct Grid {
  TRAIND_PORTABLE static Grid Of(Codec codec, uint32_t header) {
    return {.shift = static_cast<int>(codec == Codec::kRoot ? header >> 24
                                                            : header & 31),
            .base = header & 0xFFFFFF,
            .unit = FloatOf(header),
            .inverse_unit = 1 / FloatOf(header)};
  }

  int shift;
  uint32_t base;
  float unit, inverse_unit;
  // Shortcuts for roots, which change no result. A kernel may set them when it
  // knows that no code is 0, or that no root lies below the grid.
  bool without_zeros = false;
  bool covers_all = false;
};

}  // namespace traind::kernels

#endif  // KERNELS_STATE_FORMAT_H_
