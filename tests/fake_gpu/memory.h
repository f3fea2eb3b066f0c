// Implements the fake GPU's memory. A device address is a host address with a
// high bit set, so host code that dereferences one dies of SIGSEGV.
#ifndef TESTS_FAKE_GPU_MEMORY_H_
#define TESTS_FAKE_GPU_MEMORY_H_

#include <cstdint>

namespace traind::fake_gpu {

enum class Memory {
  kDevice,
  // Unified memory is used like device memory, but does not count towards the
  // capacity.
  kUnified,
  // Pinned memory is host memory, with an ordinary address.
  kPinned
};

// Returns memory that is filled with NaNs. It throws c10::OutOfMemoryError if
// the device's capacity would be exceeded.
void* Allocate(Memory kind, int64_t bytes);
void Free(void* address);

void Poison(void* host, int64_t bytes);
bool IsOnDevice(const void* address);
bool IsPinned(const void* address);

// Translates a device address to the host address at which the fake keeps the
// data. Null stays null. It throws unless all `bytes` lie in one allocation.
void* HostAddress(const void* address, int64_t bytes = 0);

// These count only Memory::kDevice.
int64_t AllocatedBytes();
int64_t PeakBytes();
// Returns the peak since the last call.
int64_t TakeRecentPeakBytes();

}  // namespace traind::fake_gpu

#endif  // TESTS_FAKE_GPU_MEMORY_H_
