#ifndef WORKER_OPTIM_BLOCK_SUMS_H_
#define WORKER_OPTIM_BLOCK_SUMS_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "common/base/status.h"
#include "worker/device/device.h"
#include "worker/dist/process_group.h"
#include "worker/model/parameters.h"

namespace traind {

// Computes the L2 norms of a model's tensors from one sum of squares for each
// block of 256 elements. The sums are added in block order, so a norm does not
// depend on the threads, the sharding or the device.
class BlockSums {
 public:
  // `shards` must be null unless the parameters are sharded across ranks.
  BlockSums(const Parameters& parameters, Device& device, ProcessGroup* shards);

  // Returns the device address of a block's sum. Blocks are numbered as in
  // Parameter::first_block.
  float* At(int64_t block) const { return sums_.data_ptr<float>() + block; }

  // Adds up the sums over runs of blocks, and returns them as a double tensor
  // on the device, without synchronizing with the host. Each rank must have
  // written the sums of its own blocks. With sharding, this is a collective.
  absl::StatusOr<at::Tensor> TakeRuns();
  // Copies a result of TakeRuns to the host, which synchronizes, and returns
  // each tensor's norm.
  std::vector<double> NormsOf(const at::Tensor& runs) const;

 private:
  Device& device_;
  ProcessGroup* shards_;
  at::Tensor sums_;
  // A run is a few consecutive blocks of one tensor.
  at::Tensor run_starts_;
  std::vector<int> tensor_of_run_;
};

}  // namespace traind

#endif  // WORKER_OPTIM_BLOCK_SUMS_H_
