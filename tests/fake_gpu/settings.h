// Configures the fake GPU and the fake NCCL of the tests, which reject any use
// that would go wrong on the real ones. In a binary that links
// //tests/fake_gpu, OpenGpu and ProcessGroup::Backend::kNccl give the fakes.
#ifndef TESTS_FAKE_GPU_SETTINGS_H_
#define TESTS_FAKE_GPU_SETTINGS_H_

#include <cstdint>
#include <cstdlib>
#include <limits>

namespace traind::fake_gpu {

inline constexpr int kGpus = 2;

// The processes of a job read their Settings from these environment variables.
inline constexpr char kCapacityVariable[] = "TRAIND_FAKE_GPU_CAPACITY";
inline constexpr char kOldAddmmVariable[] = "TRAIND_FAKE_GPU_OLD_ADDMM";
inline constexpr char kHangVariable[] = "TRAIND_FAKE_GPU_HANG";
// This variable names a folder to which the ranks write their traces.
inline constexpr char kTraceVariable[] = "TRAIND_FAKE_GPU_TRACE";

inline int64_t NumberIn(const char* variable, int64_t otherwise) {
  const char* text = std::getenv(variable);
  return text == nullptr ? otherwise : std::strtoll(text, nullptr, 10);
}

struct Settings {
  // Is the device's memory in bytes. The stub driver does not report it, so the
  // memory plan cannot foresee it.
  int64_t capacity =
      NumberIn(kCapacityVariable, std::numeric_limits<int64_t>::max());
  // If this is true, addmm's addend must have the dtype of the operands, as in
  // older PyTorch.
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
