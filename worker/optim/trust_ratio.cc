#include "worker/optim/trust_ratio.h"

namespace traind {
namespace {

// Returns the factor that keeps an update's norm within `max_unorm` times its
// parameter's norm.
double Cap(const v1::OptimizerSpec& spec, double parameter, double update) {
  const double most = spec.max_unorm() * parameter;
  return most > 0 && update > most ? most / update : 1;
}

}  // namespace

absl::Status ApplyLambRatios(const v1::OptimizerSpec& spec, Trial trial,
                             std::vector<TensorOrder>& orders) {
  ASSIGN_OR_RETURN(const TrialNorms norms, trial(orders));
  for (size_t i = 0; i < orders.size(); ++i) {
    const double parameter = norms.parameters[i];
    if (parameter == 0 || norms.updates[i] == 0) continue;
    orders[i].learning_rate *=
        parameter / norms.updates[i] * Cap(spec, parameter, parameter);
  }
  return absl::OkStatus();
}

absl::Status ApplyLarsRatios(const v1::OptimizerSpec& spec,
                             const std::vector<double>& gradient_norms,
                             Trial trial, std::vector<TensorOrder>& orders) {
  // With no gradient and no decay, the update is what the momentum carries
  // over.
  ASSIGN_OR_RETURN(const TrialNorms carried,
                   trial(std::vector<TensorOrder>(orders.size())));
  bool may_cap = false;
  for (size_t i = 0; i < orders.size(); ++i) {
    TensorOrder& order = orders[i];
    const double parameter = carried.parameters[i];
    const double gradient = gradient_norms[i] * order.gradient_scale;
    const double input = gradient + order.weight_decay * parameter;
    const double ratio = parameter == 0 || gradient == 0
                             ? 1
                             : spec.trust_coefficient() * parameter / input;
    order.gradient_scale *= ratio;
    order.weight_decay *= ratio;
    // Even with Nesterov's look-ahead, the input counts less than twice.
    may_cap |= Cap(spec, parameter, carried.updates[i] + 2 * ratio * input) < 1;
  }
  if (!may_cap) return absl::OkStatus();

  ASSIGN_OR_RETURN(const TrialNorms norms, trial(orders));
  for (size_t i = 0; i < orders.size(); ++i) {
    orders[i].learning_rate *= Cap(spec, norms.parameters[i], norms.updates[i]);
  }
  return absl::OkStatus();
}

}  // namespace traind
