#ifndef WORKER_DIST_GLOO_REDUCE_SCATTER_H_
#define WORKER_DIST_GLOO_REDUCE_SCATTER_H_

#include <future>
#include <torch/csrc/distributed/c10d/Backend.hpp>

namespace traind {

// Builds a reduce-scatter from Gloo's sends and receives. Gloo's own is an
// all-reduce of a copy, which sends twice as much.
class GlooReduceScatter {
 public:
  // Starts to leave the sum of all ranks' tensors in this rank's shard, on
  // another thread and after the sums that were started earlier. `tensor` must
  // be flat, in fp32 and on the host. `backend` must outlive this object.
  c10::intrusive_ptr<c10d::Work> Start(c10d::Backend& backend,
                                       const at::Tensor& tensor);

 private:
  std::shared_future<void> latest_;
};

}  // namespace traind

#endif  // WORKER_DIST_GLOO_REDUCE_SCATTER_H_
