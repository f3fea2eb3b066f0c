#ifndef WORKER_DEVICE_STUB_CUDA_STUB_GPU_H_
#define WORKER_DEVICE_STUB_CUDA_STUB_GPU_H_

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <vector>

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's.
struct CUstream_st {
  // Does the first `count` pieces of work, unless they are done.
  void RunUpTo(size_t count);

  std::vector<std::function<void()>> work;
  size_t done = 0;
  bool destroyed = false;
};

// It has happened once `stream` has done `count` pieces of work.
struct CUevent_st {
  cudaStream_t stream = nullptr;
  size_t count = 0;
};
// NOLINTEND(readability-identifier-naming)

namespace traind {

// The card behind the stub CUDA runtime; there is one at a time. The test fails
// if the runtime is misused, if anything is leaked, and if managed and ordinary
// memory together ever exceed the card, which can hang a real one.
//
// Work on a stream is done as late as streams allow: when the host
// synchronises, or when work that is being done waits for it.
struct StubGpu {
  // Is not 0, so that a forgotten index shows.
  static constexpr int kIndex = 3;

  explicit StubGpu(int64_t total_bytes);
  StubGpu(const StubGpu&) = delete;
  StubGpu& operator=(const StubGpu&) = delete;
  ~StubGpu();

  cudaStream_t kernel_stream() { return &streams.front(); }
  void Queue(cudaStream_t stream, std::function<void()> work);

  // Counts ordinary memory, such as LibTorch's. Negative bytes give it back.
  void Take(int64_t bytes);
  int64_t managed_bytes() const { return Sum(managed); }
  int64_t pinned_bytes() const { return Sum(pinned); }

  // Is asked whenever work is queued. If it holds, the stream catches up at
  // once, and so overtakes all that it does not wait for.
  std::function<bool(cudaStream_t)> hurries = [](cudaStream_t) {
    return false;
  };
  bool concurrent_managed_access = true;
  // Of the calls that make a stream, an event or memory, the one with this
  // number fails. They count from 1.
  int failing_allocation = 0;

  // The members below are for the stub runtime, and not for tests.

  // The key is the address at which each starts.
  using Allocations = std::map<const char*, std::vector<char>>;
  static int64_t Sum(const Allocations& allocations);

  const int64_t total_bytes;
  int64_t ordinary_bytes = 0;
  Allocations managed, pinned;
  std::list<CUstream_st> streams{1};
  std::list<CUevent_st> events;
  int allocations = 0;
  cudaError_t last_error = cudaSuccess;
};

}  // namespace traind

#endif  // WORKER_DEVICE_STUB_CUDA_STUB_GPU_H_
