// Defines 4-bit weights, whose codes and scales are those of bitsandbytes. A
// matrix is flattened as [out_features, in_features] and cut into blocks. An
// element's value is its code's level times its block's `absmax`.
#ifndef KERNELS_FOUR_BIT_H_
#define KERNELS_FOUR_BIT_H_

#include <cstdint>

#include "kernels/portable.h"
#include "kernels/values.h"

namespace traind::kernels {

// Weights are only ever rounded to NF4. FP4 comes from published checkpoints.
enum class QuantType { kNf4, kFp4 };

inline constexpr int kFourBitBlockSize = 64;

// A block keeps its scale beside its codes, so that any run of whole blocks can
// be moved as one piece of memory.
struct FourBitBlock {
  float absmax;
  // The first element of each byte is its high nibble.
  uint8_t codes[kFourBitBlockSize / 2];
};

struct Levels {
  // It selects instead of indexing, because CUDA would move an indexed array
  // out of its registers.
  template <int kFirst = 0, int kCount = 16>
  TRAIND_PORTABLE float Of(uint32_t code) const {
    if constexpr (kCount == 1) {
      return at[kFirst];
    } else {
      constexpr int kHalf = kCount / 2;
      const float low = Of<kFirst, kHalf>(code);
      const float high = Of<kFirst + kHalf, kHalf>(code);
      return (code & kHalf) != 0 ? high : low;
    }
  }

  float at[16];
};

constexpr Levels LevelsOf(QuantType type) {
  if (type == QuantType::kNf4) {
    return {{-1, -0.6961928f, -0.52507305f, -0.3949175f, -0.28444138f,
             -0.18477343f, -0.091050036f, 0, 0.0795803f, 0.1609302f, 0.2461123f,
             0.33791524f, 0.44070983f, 0.562617f, 0.72295684f, 1}};
  }
  // The highest bit is the sign.
  Levels levels{{0, 0.0625, 8, 12, 4, 6, 2, 3}};
  for (int code = 0; code < 8; ++code) {
    levels.at[code] /= 12;
    levels.at[code + 8] = 0 - levels.at[code];
  }
  return levels;
}

// Returns element `i` of a block, given the byte that holds it.
TRAIND_PORTABLE float DecodeFourBit(const Levels& levels, float absmax,
                                    uint32_t byte, int64_t i) {
  return levels.Of(i % 2 == 0 ? byte >> 4 : byte) * absmax;
}

// Returns element `i` of consecutive blocks.
inline float FourBitElement(const Levels& levels, const FourBitBlock* blocks,
                            int64_t i) {
  const FourBitBlock& block = blocks[i / kFourBitBlockSize];
  return DecodeFourBit(levels, block.absmax,
                       block.codes[i % kFourBitBlockSize / 2], i);
}

// Rounds kFourBitBlockSize values to NF4. Each takes the nearest level, and the
// lower one on a tie. A value that is not finite spoils its whole block.
inline FourBitBlock EncodeNf4(const float* values) {
  uint32_t largest = 0;
  for (int i = 0; i < kFourBitBlockSize; ++i)
    largest = Max(largest, BitsOf(values[i]) & 0x7FFFFFFF);
  FourBitBlock block{.absmax = FloatOf(largest)};
  const float factor = 1 / Max(block.absmax, 1e-38f);
  constexpr Levels kLevels = LevelsOf(QuantType::kNf4);
  uint32_t codes[kFourBitBlockSize] = {};
  for (int level = 1; level < 16; ++level) {
    const float border = (kLevels.at[level - 1] + kLevels.at[level]) / 2;
    for (int i = 0; i < kFourBitBlockSize; ++i)
      codes[i] += values[i] * factor > border ? 1 : 0;
  }
  for (int i = 0; i < kFourBitBlockSize; i += 2)
    block.codes[i / 2] = codes[i] << 4 | codes[i + 1];
  return block;
}

// Overwrites `output` with the first `elements` values of `blocks`. Every
// implementation gives the same bits.
struct DequantizeCall {
  // A thread or a warp takes this many elements at a time.
  static constexpr int64_t kTaskSize = 32 * kFourBitBlockSize;

  int64_t elements;
  const FourBitBlock* blocks;
  Levels levels;
  Values output;
};

}  // namespace traind::kernels

#endif  // KERNELS_FOUR_BIT_H_
