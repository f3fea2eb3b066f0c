#ifndef WORKER_OPTIM_UPDATE_RULE_H_
#define WORKER_OPTIM_UPDATE_RULE_H_

#include <cstdint>
#include <string>

#include "kernels/rule.h"
#include "kernels/update.h"
#include "traind/v1/spec.pb.h"

namespace traind {

// Holds the hyperparameters that may differ between the tensors of one step.
struct TensorOrder {
  double gradient_scale;
  double weight_decay;
  double learning_rate;
};

// Converts an OptimizerSpec to the scalars that the optimizer kernel takes.
// Steps count from 1.
class UpdateRule {
 public:
  // `spec` must be valid and have its defaults filled in.
  explicit UpdateRule(const v1::OptimizerSpec& spec);

  const v1::OptimizerSpec& spec() const { return spec_; }
  const std::string& family() const { return options_.family; }
  kernels::RuleKind kind() const { return kind_; }

  kernels::Step At(int64_t step) const;
  kernels::TensorStep ForUpdate(int64_t step, const TensorOrder& order) const;
  // Returns the scalars for a trial step, in which the new parameter is only
  // the update, at a learning rate of 1.
  kernels::TensorStep ForTrial(int64_t step, const TensorOrder& order) const;

 private:
  v1::OptimizerSpec spec_;
  kernels::OptimizerOptions options_;
  kernels::RuleKind kind_;
  // Is true if weight decay shrinks the parameter directly, as in AdamW,
  // instead of being added to the gradient.
  bool decoupled_;
};

}  // namespace traind

#endif  // WORKER_OPTIM_UPDATE_RULE_H_
