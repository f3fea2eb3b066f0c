// The fake's memory. An address in it is that of a block of the host's with a
// high bit set, so the host's own code dies of SIGSEGV if it follows one.
#ifndef TESTS_FAKE_GPU_MEMORY_H_
#define TESTS_FAKE_GPU_MEMORY_H_

#include <cstdint>

namespace traind::fake_gpu {

enum class Memory {
  kDevice,
  // Used like the device's, but outside its capacity.
  kUnified,
  // The host's, at a plain address.
  kPinned
};

// It is full of NaNs. Beyond the capacity it throws c10::OutOfMemoryError.
void* Allocate(Memory kind, int64_t bytes);
void Free(void* address);

void Poison(void* host, int64_t bytes);
bool IsOnDevice(const void* address);
bool IsPinned(const void* address);

// Where the fake's own code finds a device's address. Null stays null. It
// throws unless the bytes lie in one allocation.
void* HostAddress(const void* address, int64_t bytes = 0);

// These count Memory::kDevice alone.
int64_t AllocatedBytes();
int64_t PeakBytes();
// The most since the last call.
int64_t TakeRecentPeakBytes();

}  // namespace traind::fake_gpu

#endif  // TESTS_FAKE_GPU_MEMORY_H_
