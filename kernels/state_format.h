// Defines the blocks of optimizer state and their quantization headers.
// codecs-inl.h converts the elements, and docs/optimizer-state.md describes the
// format. A block of zero bytes decodes to zeros.
#ifndef KERNELS_STATE_FORMAT_H_
#define KERNELS_STATE_FORMAT_H_

#include <cstdint>

#include "kernels/portable.h"

namespace traind::kernels {

// Selects how one state of an optimizer rule is quantized to 8 bits.
enum class Codec {
  // Stores a second moment as its square root, in a shortened float format.
  kRoot,
  // Stores a first moment divided by the square root of state 0. The update
  // depends on this ratio, so it stays precise however small both moments are.
  kRatio,
  // Stores a signed value on a short logarithmic scale, which gives the least
  // error in the L2 norm.
  kSigned,
  // Stores a signed value on a logarithmic scale as long as the block needs. It
  // suits states whose small elements matter as much as their large ones.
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

// Is added to the denominator of kRatio, so that a zero root does not cause a
// division by zero.
inline constexpr float kRootFloor = 0x1p-56f;
inline constexpr uint32_t kBitsOfOne = 0x3F800000;

// Generates the noise for stochastic rounding. The noise depends only on the
// element's index in the whole tensor and on the step, so it is the same for
// any sharding, thread count and device.
struct Dither {
  TRAIND_PORTABLE uint32_t At(int64_t index, uint32_t step) const {
    return static_cast<uint32_t>(index) * per_element + step * per_step;
  }

  uint32_t per_element;
  uint32_t per_step;
};

TRAIND_PORTABLE Dither StateDither() { return {0xC13FA9A9, 0x9E3779B9}; }
TRAIND_PORTABLE Dither ParameterDither() { return {0x91E10DA5, 0x6A09E667}; }

// Holds the statistics of a block from which its header is computed. They are
// taken over the bit patterns of the elements' magnitudes. `Word` may be a
// vector of partial results.
template <typename Word>
struct Extent {
  Word highest;
  // Is the minimum of (pattern - 1). Zeros wrap around and so are ignored.
  Word least_key;
  // Is the sum of (kCensusCount + exponent) over the non-zero elements, so one
  // word holds both their count and the sum of their exponents.
  Word census;
};
inline constexpr uint32_t kCensusCount = 1 << 20;

// If a block's shift is below this, its codes cover the range of all its roots.
inline constexpr int kWidestRootShift = 20;

TRAIND_PORTABLE uint32_t MakeRootHeader(const Extent<uint32_t>& extent) {
  const uint32_t cell = (extent.highest - (extent.least_key + 1)) / 253;
  // The shift is the bit width of `cell`, clamped to [14, 20]. It is read from
  // the exponent of a float.
  const float clamped = static_cast<int32_t>(
      Min(Max(cell, 1u << 13), 1u << (kWidestRootShift - 1)));
  const uint32_t shift = (BitsOf(clamped) >> 23) - 126;
  return (Max(extent.highest >> shift, 254u) - 254) | shift << 24;
}

// Returns the shift that makes a kWideSigned scale span 4, 8 or 16 powers of
// two. The further the mean exponent lies below the highest, the longer the
// scale is.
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
  // The unit is rounded up so that its low five bits can hold the shift.
  return (BitsOf(unit) | 31) + 1 + shift;
}

// Holds the quantization parameters that a header encodes. Each codec uses only
// some of the fields.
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
  // These flags enable fast paths for kRoot, and change no result. A kernel may
  // set `without_zeros` if no code is 0, and `covers_all` if no root lies below
  // the range of the codes.
  bool without_zeros = false;
  bool covers_all = false;
};

}  // namespace traind::kernels

#endif  // KERNELS_STATE_FORMAT_H_
