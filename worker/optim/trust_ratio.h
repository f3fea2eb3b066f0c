// Implements the trust ratios of LAMB and LARS, which scale each tensor's
// update by that tensor's norm. They run the kernels of Adam and SGD, with each
// tensor's TensorOrder adjusted.
#ifndef WORKER_OPTIM_TRUST_RATIO_H_
#define WORKER_OPTIM_TRUST_RATIO_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "common/base/status.h"
#include "traind/v1/spec.pb.h"
#include "worker/optim/update_rule.h"

namespace traind {

// Holds L2 norms, with one entry for each tensor.
struct TrialNorms {
  std::vector<double> parameters;
  // Holds the norms of the updates at a learning rate of 1.
  std::vector<double> updates;
};

// Runs a trial step over all tensors, which computes the norms but changes no
// parameter or state.
using Trial = absl::FunctionRef<absl::StatusOr<TrialNorms>(
    const std::vector<TensorOrder>&)>;

// Multiplies each tensor's learning rate by |parameter| / |update|, unless
// either norm is 0. The spec's `max_unorm` caps the result.
absl::Status ApplyLambRatios(const v1::OptimizerSpec& spec, Trial trial,
                             std::vector<TensorOrder>& orders);

// Multiplies the gradient scale and the weight decay of each tensor p by
//   trust_coefficient * |p| / (|gradient| + weight_decay * |p|)
// unless either norm is 0. It also lowers the learning rate where the spec's
// `max_unorm` requires it. `gradient_norms` must not include `gradient_scale`.
absl::Status ApplyLarsRatios(const v1::OptimizerSpec& spec,
                             const std::vector<double>& gradient_norms,
                             Trial trial, std::vector<TensorOrder>& orders);

}  // namespace traind

#endif  // WORKER_OPTIM_TRUST_RATIO_H_
