// A GPU and an NCCL for tests, which refuse what the real ones would get wrong.
// Link //tests/fake_gpu, and OpenGpu and ProcessGroup::Backend::kNccl give
// them.
#ifndef TESTS_FAKE_GPU_SETTINGS_H_
#define TESTS_FAKE_GPU_SETTINGS_H_

#include <cstdint>
#include <cstdlib>
#include <limits>

namespace traind::fake_gpu {

inline constexpr int kGpus = 2;

// A whole job takes its settings from these variables.
inline constexpr char kCapacityVariable[] = "TRAIND_FAKE_GPU_CAPACITY";
inline constexpr char kOldAddmmVariable[] = "TRAIND_FAKE_GPU_OLD_ADDMM";
inline constexpr char kHangVariable[] = "TRAIND_FAKE_GPU_HANG";
// A folder, in which the ranks then leave their traces.
inline constexpr char kTraceVariable[] = "TRAIND_FAKE_GPU_TRACE";

inline int64_t NumberIn(const char* variable, int64_t otherwise) {
  const char* text = std::getenv(variable);
  return text == nullptr ? otherwise : std::strtoll(text, nullptr, 10);
}

struct Settings {
  // In bytes. The stand-in driver does not tell it, so a plan cannot foresee
  // it.
  int64_t capacity =
      NumberIn(kCapacityVariable, std::numeric_limits<int64_t>::max());
  // As in older PyTorch, addmm's addend must have the type of the factors.
  bool old_addmm = NumberIn(kOldAddmmVariable, 0) != 0;
  // The GPU with this index stalls in its first update of the weights.
  int64_t hang = NumberIn(kHangVariable, -1);
};

inline Settings& ProcessSettings() {
  static Settings settings;
  return settings;
}

}  // namespace traind::fake_gpu

#endif  // TESTS_FAKE_GPU_SETTINGS_H_
