#include "worker/device/gpu_pager.h"

#include <c10/util/Exception.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <source_location>
#include <type_traits>
#include <utility>

#include "common/base/text.h"

namespace traind {
namespace {

// Left free for what the driver and the libraries allocate meanwhile.
constexpr int64_t kMarginBytes = 512 << 20;

// The runtime keeps an error until it is read, and the next kernel's launch
// would take it for its own.
const char* TakeError(cudaError_t error) {
  cudaGetLastError();
  return cudaGetErrorString(error);
}

void Check(cudaError_t error,
           std::source_location where = std::source_location::current()) {
  TORCH_CHECK(error == cudaSuccess, "CUDA error: ", TakeError(error), ", at ",
              where.file_name(), ":", where.line());
}

int64_t FreeBytes() {
  size_t free = 0;
  size_t total = 0;
  Check(cudaMemGetInfo(&free, &total));
  return free;
}

// One of the runtime's handles, with the call that frees it.
template <typename Handle>
using Owned =
    std::unique_ptr<std::remove_pointer_t<Handle>, cudaError_t (*)(Handle)>;

class GpuPager : public Pager {
 public:
  GpuPager(GpuPagerOptions options, int64_t& unified_bytes)
      : options_(std::move(options)), unified_bytes_(unified_bytes) {
    cudaEvent_t event = nullptr;
    Check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    event_.reset(event);
    for (Lane& lane : lanes_) {
      cudaStream_t stream = nullptr;
      Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
      lane.stream.reset(stream);
    }
  }

  ~GpuPager() override {
    if (const cudaError_t error = cudaDeviceSynchronize();
        error != cudaSuccess) {
      TORCH_WARN("CUDA error: ", TakeError(error));
    }
  }

  int64_t chunk_bytes() const override { return options_.chunk_bytes; }

  // Asking for more unified memory than is free can hang the card. Without
  // concurrent access, as under WSL, the driver would not evict it.
  int64_t EvictableRoom() const override {
    int evicts = 0;
    Check(cudaDeviceGetAttribute(&evicts, cudaDevAttrConcurrentManagedAccess,
                                 options_.index));
    const int64_t spare = FreeBytes() - kMarginBytes;
    return evicts == 0 ? 0 : std::max<int64_t>(spare, 0) / options_.sharers;
  }

  absl::StatusOr<char*> AllocateEvictable(int64_t bytes) override {
    void* memory = nullptr;
    if (const cudaError_t error =
            cudaMallocManaged(&memory, bytes, cudaMemAttachGlobal);
        error != cudaSuccess) {
      return Failure(
          "cannot allocate ", FormatBytes(bytes),
          " of unified memory for the optimizer state: ", TakeError(error),
          "; with a low trainer.paging.resident_limit it needs none");
    }
    unified_.reset(memory);
    Check(cudaMemsetAsync(memory, 0, bytes, Kernels()));
    unified_bytes_ += bytes;
    return static_cast<char*>(memory);
  }

  // Not LibTorch's pinned memory, which is rounded up to a power of two.
  absl::Status AllocateOutside(int64_t bytes) override {
    void* memory = nullptr;
    if (const cudaError_t error = cudaMallocHost(&memory, bytes);
        error != cudaSuccess) {
      return Failure(
          "cannot pin ", FormatBytes(bytes),
          " of host memory for the optimizer state: ", TakeError(error));
    }
    pinned_.reset(memory);
    std::memset(memory, 0, bytes);
    return absl::OkStatus();
  }

  void Prefetch(int lane, char* evictable, int64_t bytes) override {
    // After a peak of activations, LibTorch keeps the memory that evicted state
    // needs in order to come back.
    if (evictable == unified_.get() && FreeBytes() < kMarginBytes / 2)
      options_.release_cached_memory();
    const cudaMemLocation here{.type = cudaMemLocationTypeDevice,
                               .id = options_.index};
    Check(cudaMemPrefetchAsync(evictable, bytes, here, 0, AfterKernels(lane)));
  }

  void Load(int lane, int64_t offset, int64_t bytes, char* buffer) override {
    Check(cudaMemcpyAsync(buffer, Outside(offset), bytes,
                          cudaMemcpyHostToDevice, AfterKernels(lane)));
  }

  void Store(int lane, int64_t offset, int64_t bytes,
             const char* buffer) override {
    Check(cudaMemcpyAsync(Outside(offset), buffer, bytes,
                          cudaMemcpyDeviceToHost, AfterKernels(lane)));
  }

  absl::Status Await(int lane) override {
    Order(lanes_[lane].stream.get(), Kernels());
    return absl::OkStatus();
  }

 private:
  struct Lane {
    Owned<cudaStream_t> stream{nullptr, cudaStreamDestroy};
  };

  cudaStream_t Kernels() const { return options_.kernel_stream(); }

  // The lane's stream, which now waits for the kernels issued so far.
  cudaStream_t AfterKernels(int lane) const {
    cudaStream_t stream = lanes_[lane].stream.get();
    Order(Kernels(), stream);
    return stream;
  }

  char* Outside(int64_t offset) const {
    return static_cast<char*>(pinned_.get()) + offset;
  }

  // A wait captures the event as it is, so one event serves for all.
  void Order(cudaStream_t first, cudaStream_t second) const {
    Check(cudaEventRecord(event_.get(), first));
    Check(cudaStreamWaitEvent(second, event_.get(), 0));
  }

  const GpuPagerOptions options_;
  int64_t& unified_bytes_;
  Owned<cudaEvent_t> event_{nullptr, cudaEventDestroy};
  std::array<Lane, kLanes> lanes_;
  Owned<void*> unified_{nullptr, cudaFree};
  Owned<void*> pinned_{nullptr, cudaFreeHost};
};

}  // namespace

std::unique_ptr<Pager> MakeGpuPager(GpuPagerOptions options,
                                    int64_t& unified_bytes) {
  return std::make_unique<GpuPager>(std::move(options), unified_bytes);
}

}  // namespace traind
