#ifndef KERNELS_CPU_ALIGNED_MEMORY_H_
#define KERNELS_CPU_ALIGNED_MEMORY_H_

#include <hwy/aligned_allocator.h>

#include <cstdint>
#include <new>

namespace traind::kernels::cpu {

// Owns a buffer that is aligned to a cache line and grows to the largest
// request.
class AlignedMemory {
 public:
  // The result is valid until the next call, and its contents are undefined.
  float* Reserve(int64_t count) {
    if (count > count_) {
      count_ = 0;
      memory_ = hwy::AllocateAligned<float>(count);
      if (memory_ == nullptr) throw std::bad_alloc();
      count_ = count;
    }
    return memory_.get();
  }

 private:
  hwy::AlignedFreeUniquePtr<float[]> memory_;
  int64_t count_ = 0;
};

// Returns the calling thread's scratch buffer, which is valid until that
// thread's next call.
inline float* ThreadScratch(int64_t count) {
  thread_local AlignedMemory memory;
  return memory.Reserve(count);
}

}  // namespace traind::kernels::cpu

#endif  // KERNELS_CPU_ALIGNED_MEMORY_H_
