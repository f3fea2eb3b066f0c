#include <stdexcept>

#include "worker/dist/nccl_backend.h"

namespace traind {

c10::intrusive_ptr<c10d::Backend> MakeNcclBackend(
    const c10::intrusive_ptr<c10d::Store>& /*store*/, int /*rank*/,
    int /*ranks*/, c10::Device /*device*/,
    std::chrono::milliseconds /*timeout*/) {
  throw std::runtime_error("this build has no NCCL");
}

}  // namespace traind
