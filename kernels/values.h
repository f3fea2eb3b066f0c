#ifndef KERNELS_VALUES_H_
#define KERNELS_VALUES_H_

#include <cstdint>
#include "kernels/portable.h"
#include "kernels/scalar.h"

namespace traind::kernels {

// Points to fp32 or bf16 numbers. Get always returns fp32, and Set rounds to
// the nearest value.
struct Values {
  TRAIND_PORTABLE explicit operator bool() const { return data != nullptr; }
  TRAIND_PORTABLE Values operator+(int64_t count) const {
    return {static_cast<char*>(data) + count * (bf16 ? 2 : 4), bf16};
  }
  TRAIND_PORTABLE float Get(int64_t i) const {
    return bf16 ? scalar::FromBf16(static_cast<uint16_t*>(data)[i])
                : static_cast<float*>(data)[i];
  }
  TRAIND_PORTABLE void Set(int64_t i, float value) const {
    if (bf16) {
      static_cast<uint16_t*>(data)[i] = scalar::ToNearestBf16(value);
    } else {
      static_cast<float*>(data)[i] = value;
    }
  }

  void* data = nullptr;
  bool bf16 = false;
};

// Is a strided view of attention heads, of shape [tokens, count, head_dim]. The
// last dimension is contiguous.
struct Heads {
  TRAIND_PORTABLE Values At(int64_t token, int64_t head) const {
    return values + (token * token_stride + head * head_stride);
  }

  Values values;
  int64_t count;
  int64_t token_stride;
  int64_t head_stride;
};

}  // namespace traind::kernels

#endif  // KERNELS_VALUES_H_
