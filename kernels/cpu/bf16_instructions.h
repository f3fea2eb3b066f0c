// Chooses the instructions that multiply bf16 matrices.
#ifndef KERNELS_CPU_BF16_INSTRUCTIONS_H_
#define KERNELS_CPU_BF16_INSTRUCTIONS_H_

#include <optional>
#include <string_view>

namespace traind::kernels::cpu {

// Without any, bf16 factors are widened and multiplied as fp32.
enum class Bf16Instructions { kNone, kAvx512Bf16, kAmx };

// An environment variable that overrides the choice with one of the names.
inline constexpr char kBf16InstructionsVariable[] = "TRAIND_BF16_INSTRUCTIONS";

// The names are "none", "avx512_bf16" and "amx".
std::string_view NameOf(Bf16Instructions instructions);
std::optional<Bf16Instructions> ParseBf16Instructions(std::string_view name);

// Is true if this process may execute them.
bool ProcessorHas(Bf16Instructions instructions);

// Returns those that the kernels use, by default the fastest that there are.
Bf16Instructions ChosenBf16Instructions();

// Instructions that the processor lacks are emulated, slowly, so that tests can
// run every path anywhere. No kernel may be running, and matrices that were
// packed before the call must be packed again.
void ChooseBf16Instructions(Bf16Instructions instructions);

}  // namespace traind::kernels::cpu

#endif  // KERNELS_CPU_BF16_INSTRUCTIONS_H_
