// Instantiates the optimizer rules and the codecs for scalars, as the reference
// and CUDA kernels need them. The rules and codecs may use only the types and
// operations of this file and portable.h. cpu/simd-inl.h defines the same ones
// for SIMD vectors.
#ifndef KERNELS_SCALAR_H_
#define KERNELS_SCALAR_H_

#include <cmath>
#include <cstdint>
#include <optional>

#include "kernels/portable.h"
#include "kernels/rule.h"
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
// SignedToReal and Nearest treat a Word as a two's complement integer.
TRAIND_PORTABLE Real SignedToReal(Word word) {
  return static_cast<int32_t>(word);
}
TRAIND_PORTABLE Word Nearest(Real value) {
  return static_cast<int32_t>(rintf(value));
}

// Widens a stored byte to the word that Decode expects.
TRAIND_PORTABLE Word WidenCode(Codec codec, uint8_t code) {
  return codec == Codec::kRatio ? static_cast<int8_t>(code) : code;
}

// Saturates a result of Encode to the byte that is stored.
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
