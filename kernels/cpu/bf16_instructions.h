// Chooses the instructions that multiply bf16 matrices.
#ifndef KERNELS_CPU_BF16_INSTRUCTIONS_H_
#define KERNELS_CPU_BF16_INSTRUCTIONS_H_

#include <optional>
#include <string_view>

namespace traind::kernels::cpu {

// With kNone, bf16 operands are converted to fp32 and then multiplied.
enum class Bf16Instructions { kNone, kAvx512Bf16, kAmx };

// This environment variable overrides the choice. Its value is one of the names
// that NameOf returns.
inline constexpr char kBf16InstructionsVariable[] = "TRAIND_BF16_INSTRUCTIONS";

// The names are "none", "avx512_bf16" and "amx".
std::string_view NameOf(Bf16Instructions instructions);
std::optional<Bf16Instructions> ParseBf16Instructions(std::string_view name);

// Returns true if this process may execute the instructions.
bool ProcessorHas(Bf16Instructions instructions);

// Returns the instructions that the kernels use. The default is the fastest
// choice for this processor, which may be kNone even if it has AVX512-BF16.
Bf16Instructions ChosenBf16Instructions();

// Overrides the choice. Instructions that the processor lacks are emulated
// slowly, so that tests can run every path on any machine. No kernel may be
// running during the call, and matrices that were packed before it must be
// packed again.
void ChooseBf16Instructions(Bf16Instructions instructions);

}  // namespace traind::kernels::cpu

#endif  // KERNELS_CPU_BF16_INSTRUCTIONS_H_
