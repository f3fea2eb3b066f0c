#ifndef WORKER_DIST_NCCL_BACKEND_H_
#define WORKER_DIST_NCCL_BACKEND_H_

#include <c10/core/Device.h>
#include <c10/util/intrusive_ptr.h>

#include <chrono>

namespace c10d {
class Backend;
class Store;
}  // namespace c10d

namespace traind {

// Returns once all ranks are connected, and throws as LibTorch does. It is
// alone in its object file, so that a test's binary can link another.
c10::intrusive_ptr<c10d::Backend> MakeNcclBackend(
    const c10::intrusive_ptr<c10d::Store>& store, int rank, int ranks,
    c10::Device device, std::chrono::milliseconds timeout);

}  // namespace traind

#endif  // WORKER_DIST_NCCL_BACKEND_H_
