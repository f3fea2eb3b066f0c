#include "kernels/cpu/bf16_instructions.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <iterator>

namespace traind::kernels::cpu {
namespace {

constexpr std::string_view kNames[] = {"none", "avx512_bf16", "amx"};

// Linux kills a process that uses the tile registers without having asked.
bool RequestAmx() {
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int kTileData = 18;               // XFEATURE_XTILEDATA
  return __builtin_cpu_supports("amx-tile") &&
         __builtin_cpu_supports("amx-bf16") &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

Bf16Instructions Fastest() {
  using enum Bf16Instructions;
  if (ProcessorHas(kAmx)) return kAmx;
  // Intel's processors with AMX, which a hypervisor may hide, multiply pairs in
  // vectors at half the rate of fp32.
  return ProcessorHas(kAvx512Bf16) && __builtin_cpu_is("amd") ? kAvx512Bf16
                                                              : kNone;
}

std::atomic<Bf16Instructions>& Choice() {
  static const char* const name = std::getenv(kBf16InstructionsVariable);
  static std::atomic<Bf16Instructions> choice =
      ParseBf16Instructions(name != nullptr ? name : "").value_or(Fastest());
  return choice;
}

}  // namespace

std::string_view NameOf(Bf16Instructions instructions) {
  return kNames[static_cast<int>(instructions)];
}

std::optional<Bf16Instructions> ParseBf16Instructions(std::string_view name) {
  for (int i = 0; i < std::ssize(kNames); ++i) {
    if (name == kNames[i]) return static_cast<Bf16Instructions>(i);
  }
  return std::nullopt;
}

bool ProcessorHas(Bf16Instructions instructions) {
  if (instructions == Bf16Instructions::kNone) return true;
  if (instructions == Bf16Instructions::kAvx512Bf16)
    return __builtin_cpu_supports("avx512bf16");
  static const bool has_amx = RequestAmx();
  return has_amx;
}

Bf16Instructions ChosenBf16Instructions() { return Choice(); }

void ChooseBf16Instructions(Bf16Instructions instructions) {
  Choice() = instructions;
}

}  // namespace traind::kernels::cpu
