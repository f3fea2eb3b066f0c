#include "tests/fake_gpu/memory.h"

#include <c10/util/Exception.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <iterator>
#include <map>
#include <mutex>
#include <utility>

#include "tests/fake_gpu/settings.h"

namespace traind::fake_gpu {
namespace {

// No process has memory up there.
constexpr uintptr_t kDeviceBit = uintptr_t{1} << 55;
// As in LibTorch's allocator for CUDA.
constexpr int64_t kGranule = 512;

struct Block {
  Memory kind;
  int64_t bytes;
  char* host;
};

struct Heap {
  // Null unless one block holds all the bytes.
  const std::pair<const uintptr_t, Block>* Find(const void* address,
                                                int64_t bytes) const {
    const auto start = reinterpret_cast<uintptr_t>(address);
    const auto after = blocks.upper_bound(start);
    if (after == blocks.begin()) return nullptr;
    const auto& found = *std::prev(after);
    return start + bytes <= found.first + found.second.bytes ? &found : nullptr;
  }

  std::mutex mutex;
  std::map<uintptr_t, Block> blocks;
  int64_t allocated = 0, peak = 0, recent_peak = 0;
};

Heap& TheHeap() {
  static Heap& heap = *new Heap;
  return heap;
}

int64_t Rounded(int64_t bytes) {
  return (bytes + kGranule - 1) / kGranule * kGranule;
}

}  // namespace

void* Allocate(Memory kind, int64_t bytes) {
  if (bytes == 0) return nullptr;
  Heap& heap = TheHeap();
  const std::lock_guard lock(heap.mutex);
  const int64_t rounded = Rounded(bytes);
  if (kind == Memory::kDevice) {
    TORCH_CHECK_WITH(OutOfMemoryError,
                     rounded <= ProcessSettings().capacity - heap.allocated,
                     "The fake GPU is out of memory. Tried to allocate ", bytes,
                     " bytes.");
    heap.allocated += rounded;
    heap.peak = std::max(heap.peak, heap.allocated);
    heap.recent_peak = std::max(heap.recent_peak, heap.allocated);
  }
  char* host = static_cast<char*>(std::aligned_alloc(kGranule, rounded));
  TORCH_CHECK(host != nullptr,
              "the host has no room for the fake GPU's memory");
  Poison(host, rounded);
  const uintptr_t address = reinterpret_cast<uintptr_t>(host) |
                            (kind == Memory::kPinned ? 0 : kDeviceBit);
  heap.blocks[address] = {kind, bytes, host};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it must point to nothing.
  return reinterpret_cast<void*>(address);
}

void Free(void* address) {
  if (address == nullptr) return;
  Heap& heap = TheHeap();
  const std::lock_guard lock(heap.mutex);
  const Block block = heap.blocks.at(reinterpret_cast<uintptr_t>(address));
  heap.blocks.erase(reinterpret_cast<uintptr_t>(address));
  if (block.kind == Memory::kDevice) heap.allocated -= Rounded(block.bytes);
  std::free(block.host);
}

void Poison(void* host, int64_t bytes) { std::memset(host, 0xFF, bytes); }

bool IsOnDevice(const void* address) {
  return (reinterpret_cast<uintptr_t>(address) & kDeviceBit) != 0;
}

bool IsPinned(const void* address) {
  const std::lock_guard lock(TheHeap().mutex);
  return !IsOnDevice(address) && TheHeap().Find(address, 1) != nullptr;
}

void* HostAddress(const void* address, int64_t bytes) {
  if (address == nullptr) return nullptr;
  TORCH_CHECK(IsOnDevice(address), "the GPU was given a host pointer");
  const std::lock_guard lock(TheHeap().mutex);
  const auto* found = TheHeap().Find(address, bytes);
  TORCH_CHECK(found != nullptr,
              "the GPU was given memory that is not allocated");
  return found->second.host +
         (reinterpret_cast<uintptr_t>(address) - found->first);
}

int64_t AllocatedBytes() {
  const std::lock_guard lock(TheHeap().mutex);
  return TheHeap().allocated;
}

int64_t PeakBytes() {
  const std::lock_guard lock(TheHeap().mutex);
  return TheHeap().peak;
}

int64_t TakeRecentPeakBytes() {
  const std::lock_guard lock(TheHeap().mutex);
  return std::exchange(TheHeap().recent_peak, TheHeap().allocated);
}

}  // namespace traind::fake_gpu
