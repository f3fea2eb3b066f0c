// LAMB and LARS: each tensor's step is sized by the tensor's own norm. They are
// Adam and SGD with changed orders.
#ifndef WORKER_OPTIM_TRUST_RATIO_H_
#define WORKER_OPTIM_TRUST_RATIO_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "common/base/status.h"
#include "traind/v1/spec.pb.h"
#include "worker/optim/update_rule.h"

namespace traind {

// By tensor.
struct TrialNorms {
  std::vector<double> parameters;
  // Of the update at a learning rate of 1.
  std::vector<double> updates;
};

// A read-only pass over all tensors.
using Trial = absl::FunctionRef<absl::StatusOr<TrialNorms>(
    const std::vector<TensorOrder>&)>;

absl::Status ApplyLambRatios(const v1::OptimizerSpec& spec, Trial trial,
                             std::vector<TensorOrder>& orders);

// `gradient_norms` are from before the orders' scales.
absl::Status ApplyLarsRatios(const v1::OptimizerSpec& spec,
                             const std::vector<double>& gradient_norms,
                             Trial trial, std::vector<TensorOrder>& orders);

}  // namespace traind

#endif  // WORKER_OPTIM_TRUST_RATIO_H_
