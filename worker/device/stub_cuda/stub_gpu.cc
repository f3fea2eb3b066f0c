#include "worker/device/stub_cuda/stub_gpu.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <utility>

namespace traind {
namespace {

StubGpu* gpu = nullptr;

bool AllocationFails() {
  if (++gpu->allocations != gpu->failing_allocation) return false;
  gpu->last_error = cudaErrorMemoryAllocation;
  return true;
}

cudaError_t Misused(const char* how) {
  ADD_FAILURE() << how;
  return gpu->last_error = cudaErrorInvalidValue;
}

bool Holds(const StubGpu::Allocations& allocations, const void* memory,
           size_t bytes) {
  const char* start = static_cast<const char*>(memory);
  auto found = allocations.upper_bound(start);
  if (found == allocations.begin()) return false;
  --found;
  return start + bytes <= found->first + found->second.size();
}

cudaError_t Allocate(StubGpu::Allocations& allocations, void** memory,
                     size_t bytes) {
  if (bytes == 0) return Misused("an allocation of no bytes");
  if (AllocationFails()) return cudaErrorMemoryAllocation;
  // The runtime does not promise zeros.
  std::vector<char> contents(bytes, 0x5A);
  char* start = contents.data();
  allocations.emplace(start, std::move(contents));
  *memory = start;
  gpu->Take(0);
  return cudaSuccess;
}

cudaError_t Free(StubGpu::Allocations& allocations, void* memory) {
  for (const CUstream_st& stream : gpu->streams) {
    EXPECT_EQ(stream.done, stream.work.size())
        << "memory is freed while work may still use it";
  }
  return allocations.erase(static_cast<char*>(memory)) == 1
             ? cudaSuccess
             : Misused("a free of what was not allocated that way");
}

}  // namespace

StubGpu::StubGpu(int64_t total_bytes) : total_bytes(total_bytes) { gpu = this; }

StubGpu::~StubGpu() {
  EXPECT_TRUE(managed.empty() && pinned.empty()) << "memory is leaked";
  EXPECT_TRUE(events.empty()) << "an event is leaked";
  EXPECT_EQ(std::ranges::count(streams, false, &CUstream_st::destroyed), 1)
      << "a stream is leaked";
  EXPECT_EQ(last_error, cudaSuccess) << "an error is left for a later call";
  gpu = nullptr;
}

void StubGpu::Queue(cudaStream_t stream, std::function<void()> work) {
  ASSERT_TRUE(stream != nullptr && !stream->destroyed);
  stream->work.push_back(std::move(work));
  if (hurries(stream)) stream->RunUpTo(stream->work.size());
}

void StubGpu::Take(int64_t bytes) {
  ordinary_bytes += bytes;
  EXPECT_LE(ordinary_bytes + managed_bytes(), total_bytes)
      << "the card is oversubscribed";
}

int64_t StubGpu::Sum(const Allocations& allocations) {
  int64_t bytes = 0;
  for (const auto& [start, contents] : allocations) bytes += contents.size();
  return bytes;
}

}  // namespace traind

using traind::gpu;

void CUstream_st::RunUpTo(size_t count) {
  while (done < count) work[done++]();
}

cudaError_t cudaGetLastError() {
  return std::exchange(gpu->last_error, cudaSuccess);
}

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory"
                                            : "invalid argument";
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr /*attribute*/,
                                   int device) {
  if (device != gpu->kIndex) return traind::Misused("another device is asked");
  *value = gpu->concurrent_managed_access;
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  for (CUstream_st& stream : gpu->streams) stream.RunUpTo(stream.work.size());
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  if (flags != cudaStreamNonBlocking)
    return traind::Misused("the stream would take turns with the default one");
  if (traind::AllocationFails()) return cudaErrorMemoryAllocation;
  *stream = &gpu->streams.emplace_back();
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return std::exchange(stream->destroyed, true)
             ? traind::Misused("a stream is destroyed twice")
             : cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event,
                                unsigned /*flags*/) {
  // An event that has not been recorded holds nothing up.
  if (event->stream == nullptr) return cudaSuccess;
  gpu->Queue(stream, [then = *event] { then.stream->RunUpTo(then.count); });
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  if (traind::AllocationFails()) return cudaErrorMemoryAllocation;
  *event = &gpu->events.emplace_back();
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  const auto is_it = [&](const CUevent_st& other) { return &other == event; };
  return gpu->events.remove_if(is_it) == 1
             ? cudaSuccess
             : traind::Misused("an unknown event is destroyed");
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  *event = {stream, stream->work.size()};
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = gpu->total_bytes;
  *free = std::max<int64_t>(
      0, gpu->total_bytes - gpu->ordinary_bytes - gpu->managed_bytes());
  return cudaSuccess;
}

cudaError_t cudaMallocManaged(void** memory, size_t bytes, unsigned /*flags*/) {
  return traind::Allocate(gpu->managed, memory, bytes);
}

cudaError_t cudaMallocHost(void** memory, size_t bytes) {
  return traind::Allocate(gpu->pinned, memory, bytes);
}

cudaError_t cudaFree(void* memory) {
  return traind::Free(gpu->managed, memory);
}

cudaError_t cudaFreeHost(void* memory) {
  return traind::Free(gpu->pinned, memory);
}

cudaError_t cudaMemsetAsync(void* memory, int value, size_t bytes,
                            cudaStream_t stream) {
  if (!traind::Holds(gpu->managed, memory, bytes))
    return traind::Misused("a memset beyond the managed memory");
  gpu->Queue(stream, [=] { std::memset(memory, value, bytes); });
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes,
                            cudaMemcpyKind kind, cudaStream_t stream) {
  // With pageable memory, the copy would hold the host up.
  const void* host = kind == cudaMemcpyHostToDevice ? from : to;
  if (!traind::Holds(gpu->pinned, host, bytes))
    return traind::Misused("the host's side of a copy is not pinned");
  gpu->Queue(stream, [=] { std::memcpy(to, from, bytes); });
  return cudaSuccess;
}

cudaError_t cudaMemPrefetchAsync(const void* memory, size_t bytes,
                                 cudaMemLocation location, unsigned flags,
                                 cudaStream_t stream) {
  if (!traind::Holds(gpu->managed, memory, bytes))
    return traind::Misused("a prefetch beyond the managed memory");
  if (location.id != gpu->kIndex || flags != 0 ||
      !gpu->concurrent_managed_access)
    return traind::Misused("a prefetch that the device does not take");
  gpu->Queue(stream, [] {});
  return cudaSuccess;
}
