#include "worker/device/memory.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>
#include <sys/mman.h>

namespace traind {

at::Tensor LargeZeros(int64_t count, at::ScalarType type, c10::Device device) {
  constexpr size_t kHugePage = 2 << 20;
  const size_t bytes = count * c10::elementSize(type);
  if (!device.is_cpu() || bytes < kHugePage)
    return at::zeros({count}, at::device(device).dtype(type));
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  TORCH_CHECK_WITH(OutOfMemoryError, memory != MAP_FAILED,
                   "out of memory: cannot allocate ", bytes, " bytes");
  madvise(memory, bytes, MADV_HUGEPAGE);
  return at::from_blob(
      memory, {count}, [bytes](void* start) { munmap(start, bytes); }, type);
}

at::Tensor Upload(const at::Tensor& host, c10::Device device) {
  if (device.is_cpu()) return host;
  return host.pin_memory().to(device, /*non_blocking=*/true);
}

at::Tensor Download(const at::Tensor& tensor) {
  if (tensor.is_cpu()) return tensor;
  return at::empty(tensor.sizes(),
                   tensor.options().device(at::kCPU).pinned_memory(true))
      .copy_(tensor, /*non_blocking=*/true);
}

}  // namespace traind
