#include "worker/dist/gloo_reduce_scatter.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

namespace traind {
namespace {

// A piece is small enough to be added while it is still in the cache.
constexpr int64_t kPieceElements = 1 << 18;

class FutureWork : public c10d::Work {
 public:
  explicit FutureWork(std::shared_future<void> done) : done_(std::move(done)) {}

  bool wait(std::chrono::milliseconds /*timeout*/) override {
    done_.get();
    return true;
  }

 private:
  const std::shared_future<void> done_;
};

// Each rank sends every other one that rank's shard, and adds up what it gets
// in a fixed order.
void ReduceScatter(c10d::Backend& backend, const at::Tensor& tensor) {
  const int rank = backend.getRank(), ranks = backend.getSize();
  const int64_t shard = tensor.numel() / ranks;
  float* own = tensor.data_ptr<float>() + rank * shard;
  const at::Tensor buffer = at::empty({std::min(shard, kPieceElements)});
  for (int64_t first = 0; first < shard; first += kPieceElements) {
    const int64_t count = std::min(kPieceElements, shard - first);
    for (int distance = 1; distance < ranks; ++distance) {
      const int to = (rank + distance) % ranks;
      const int from = (rank + ranks - distance) % ranks;
      std::vector received = {buffer.narrow(0, 0, count)};
      std::vector sent = {tensor.narrow(0, to * shard + first, count)};
      const auto receiving = backend.recv(received, from, /*tag=*/0);
      const auto sending = backend.send(sent, to, /*tag=*/0);
      receiving->wait();
      // LibTorch's addition would start a second pool of threads.
      std::transform(own + first, own + first + count,
                     buffer.const_data_ptr<float>(), own + first, std::plus());
      sending->wait();
    }
  }
}

}  // namespace

c10::intrusive_ptr<c10d::Work> GlooReduceScatter::Start(
    c10d::Backend& backend, const at::Tensor& tensor) {
  latest_ = std::async(std::launch::async, [&backend, tensor = tensor,
                                            earlier = latest_]() mutable {
    // A future keeps its function, which must not keep all earlier futures.
    if (earlier.valid()) std::exchange(earlier, {}).get();
    ReduceScatter(backend, std::exchange(tensor, {}));
  });
  return c10::make_intrusive<FutureWork>(latest_);
}

}  // namespace traind
