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

// A sum of squares for every block of a model, from which its tensors' norms
// come. They are added in block order, so threads, shards and devices cannot
// change a norm.
class BlockSums {
 public:
  // `shards` is null unless the parameters are sharded.
  BlockSums(const Parameters& parameters, Device& device, ProcessGroup* shards);

  // Device memory, for a block as Parameter::first_block counts them.
  float* At(int64_t block) const { return sums_.data_ptr<float>() + block; }

  // Adds up runs of blocks, once every rank has written the sums of its own
  // blocks. The result is doubles on the device, and the host does not wait.
  absl::StatusOr<at::Tensor> TakeRuns();
  // Waits for what TakeRuns gave, and returns each tensor's norm.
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
