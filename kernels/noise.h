#ifndef KERNELS_NOISE_H_
#define KERNELS_NOISE_H_

#include <cstdint>

#include "kernels/dropout.h"

namespace traind::kernels {

// Adds NEFTune's noise to `values`, a contiguous [tokens, width] array:
//   value += scale / sqrt(length * width) * a uniform number from -1 to 1
// Like a dropout mask, that number is a hash of the token's key, the site and
// the element.
struct NoiseCall {
  int64_t tokens, width;
  float* values;
  // These hold each token's random key, and the length of its sequence.
  const uint64_t* token_keys;
  const int64_t* lengths;
  uint32_t site;
  float scale;
};

// Returns a number between -1 and 1. It has 24 bits, so it is exact in fp32.
TRAIND_PORTABLE float UniformAt(DropoutRowKey key, int64_t column) {
  const auto odd = static_cast<int32_t>(DrawAt(key, column) >> 8 | 1);
  return static_cast<float>(odd - (1 << 23)) * 0x1p-23f;
}

}  // namespace traind::kernels

#endif  // KERNELS_NOISE_H_
