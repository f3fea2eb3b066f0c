#ifndef WORKER_DEVICE_PAGER_H_
#define WORKER_DEVICE_PAGER_H_

#include <cstdint>

#include "common/base/status.h"

namespace traind {

// Gives memory that need not be on the device, and transfers that run beside
// its kernels. What it allocates is zeroed and lasts as long as it does. Each
// kind is allocated at most once. Its destructor waits for the transfers.
//
//              CPU                CUDA
//   evictable  a mapped file      unified memory
//   outside    a file             pinned host memory
//   a lane     a thread           a stream
class Pager {
 public:
  // With three lanes, a load, a kernel and a store can all be under way.
  static constexpr int kLanes = 3;

  virtual ~Pager() = default;

  // Returns a good size for one transfer.
  virtual int64_t chunk_bytes() const = 0;

  // Evictable memory is used like the device's own, and the system moves it out
  // when that runs short. Ask for no more than the room.
  virtual int64_t EvictableRoom() const = 0;
  virtual absl::StatusOr<char*> AllocateEvictable(int64_t bytes) = 0;
  // Only Load and Store reach this memory.
  virtual absl::Status AllocateOutside(int64_t bytes) = 0;

  // Each queues a transfer, which starts after the lane's earlier ones and
  // after the kernels issued so far. A `buffer` is the device's memory.
  virtual void Prefetch(int lane, char* evictable, int64_t bytes) = 0;
  virtual void Load(int lane, int64_t offset, int64_t bytes, char* buffer) = 0;
  virtual void Store(int lane, int64_t offset, int64_t bytes,
                     const char* buffer) = 0;
  // Makes later kernels wait for the lane's transfers. Once one has failed,
  // this always fails.
  virtual absl::Status Await(int lane) = 0;
};

}  // namespace traind

#endif  // WORKER_DEVICE_PAGER_H_
