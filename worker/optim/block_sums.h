#ifndef WORKER_OPTIM_BLOCK_SUMS_H_
#define WORKER_OPTIM_BLOCK_SUMS_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "common/status.h"
#include "worker/device/device.h"
#include "worker/dist/process_group.h"
#include "worker/model/parameters.h"

namespace traind {

// A sum of squares for every block of a model, from which its tensors' norms
// come. They are added in block order, so threads, shards and devices cannot
// change a norm.
class BlockSums {
 public:
  // `shards` is null unless the parameters are sharded.
  BlockSums(const Parameters& parameters, Device& device, ProcessGroup* shards);

  // Device memory, for a block as Parameter::first_block counts them.
  float* At(int64_t block) const { return sums_.data_ptr<float>() + block; }

  // By tensor, once every rank has written the sums of its own blocks.
  absl::StatusOr<std::vector<double>> TakeNorms();

 private:
  Device& device_;
  ProcessGroup* shards_;
  at::Tensor sums_;
  // The device adds up runs of blocks, and the host the runs.
  at::Tensor run_starts_;
  std::vector<int> tensor_of_run_;
};

}  // namespace traind

#endif  // WORKER_OPTIM_BLOCK_SUMS_H_
