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

// Creates the NCCL backend, and returns once all ranks are connected. It throws
// LibTorch's exceptions. The function is alone in its object file, so that a
// test binary can link a fake instead.
c10::intrusive_ptr<c10d::Backend> MakeNcclBackend(
    const c10::intrusive_ptr<c10d::Store>& store, int rank, int ranks,
    c10::Device device, std::chrono::milliseconds timeout);

}  // namespace traind

#endif  // WORKER_DIST_NCCL_BACKEND_H_
