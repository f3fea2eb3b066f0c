#include "worker/optim/block_sums.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <cmath>

namespace traind {
namespace {

constexpr int64_t kBlocksPerRun = 256;

}  // namespace

BlockSums::BlockSums(const Parameters& parameters, Device& device,
                     ProcessGroup* shards)
    : device_(device), shards_(shards) {
  // A bucket's padding falls to the run before it, and adds zeros.
  std::vector<int64_t> starts;
  for (int tensor = 0; tensor < std::ssize(parameters.all()); ++tensor) {
    const Parameter& parameter = parameters.all()[tensor];
    for (int64_t i = 0; i < parameter.blocks(); i += kBlocksPerRun) {
      starts.push_back(parameter.first_block + i);
      tensor_of_run_.push_back(tensor);
    }
  }
  starts.push_back(parameters.blocks());
  run_starts_ = at::tensor(starts, at::kLong).to(device.place());
  sums_ = at::zeros({parameters.blocks()}, device.place());
}

absl::StatusOr<at::Tensor> BlockSums::TakeRuns() {
  if (shards_ != nullptr) {
    // This sum is exact, because every rank but a block's owner contributes 0.
    RETURN_IF_ERROR(shards_->AllReduce(std::vector<at::Tensor>{sums_},
                                       ProcessGroup::Reduction::kSum));
  }
  const int64_t runs = tensor_of_run_.size();
  at::Tensor run_sums = at::empty({runs}, sums_.options().dtype(at::kDouble));
  device_.SumRuns({At(0), run_starts_.const_data_ptr<int64_t>(), runs,
                   run_sums.data_ptr<double>()});
  if (shards_ != nullptr) sums_.zero_();
  return run_sums;
}

std::vector<double> BlockSums::NormsOf(const at::Tensor& runs) const {
  const at::Tensor host = runs.cpu();
  const double* sum = host.const_data_ptr<double>();
  std::vector<double> norms(tensor_of_run_.back() + 1);
  for (const int tensor : tensor_of_run_) norms[tensor] += *sum++;
  for (double& norm : norms) norm = std::sqrt(norm);
  return norms;
}

}  // namespace traind
