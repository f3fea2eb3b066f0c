// The rules and the codecs on single numbers, for the reference and for CUDA.
// They use only the types and operations that are defined here and in
// portable.h; cpu/simd-inl.h defines the same for vectors.
#ifndef KERNELS_SCALAR_H_
#define KERNELS_SCALAR_H_

#include <cmath>
#include <cstdint>
#include <optional>

#include "kernels/portable.h"
#include "kernels/rules/rule.h"
#include "kernels/state_format.h"
#include "kernels/update.h"

namespace traind::kernels::scalar {

using Real = float;
using Word = uint32_t;

TRAIND_PORTABLE Real Splat(float value) { return value; }
TRAIND_PORTABLE Word Splat(uint32_t value) { return value; }
TRAIND_PORTABLE Real Fma(Real a, Real b, Real c) { return fmaf(a, b, c); }
TRAIND_PORTABLE Real Sqrt(Real value) { return sqrtf(value); }
TRAIND_PORTABLE Real Abs(Real value) { return fabsf(value); }
TRAIND_PORTABLE Word ShiftLeft(Word word, int bits) { return word << bits; }
TRAIND_PORTABLE Word ShiftRight(Word word, int bits) { return word >> bits; }
TRAIND_PORTABLE Word ZeroUnless(Word test, Word word) {
  return test == 0 ? 0 : word;
}
// These two take a word as two's complement.
TRAIND_PORTABLE Real SignedToReal(Word word) {
  return static_cast<int32_t>(word);
}
TRAIND_PORTABLE Word Nearest(Real value) {
  return static_cast<int32_t>(rintf(value));
}

// A stored byte, as Decode takes it.
TRAIND_PORTABLE Word WidenCode(Codec codec, uint8_t code) {
  return codec == Codec::kRatio ? static_cast<int8_t>(code) : code;
}

// What Encode gave, as it is stored.
TRAIND_PORTABLE uint8_t NarrowCode(Codec codec, Word code) {
  return codec == Codec::kRatio ? Min(static_cast<int32_t>(code), 127) : code;
}

#include "kernels/codecs-inl.h"
#include "kernels/rules-inl.h"

}  // namespace traind::kernels::scalar

namespace traind::kernels {

inline constexpr uint32_t kRuleCount = std::tuple_size_v<scalar::Rules>;

// Returns the first rule of the table that implements these options, if any.
inline std::optional<RuleKind> FindRule(const OptimizerOptions& options) {
  const auto implements = [&](auto type) { return type.Implements(options); };
  for (uint32_t i = 0; i < kRuleCount; ++i) {
    if (scalar::WithRule(RuleKind{i}, implements)) return RuleKind{i};
  }
  return std::nullopt;
}

inline StateLayout LayoutOf(RuleKind rule) {
  return scalar::WithRule(rule, [](auto type) { return type.Layout(); });
}

}  // namespace traind::kernels

#endif  // KERNELS_SCALAR_H_
