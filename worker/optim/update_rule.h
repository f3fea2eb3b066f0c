#ifndef WORKER_OPTIM_UPDATE_RULE_H_
#define WORKER_OPTIM_UPDATE_RULE_H_

#include <cstdint>
#include <string>

#include "kernels/rules/rule.h"
#include "kernels/update.h"
#include "traind/v1/spec.pb.h"

namespace traind {

// What may differ between the tensors of a step.
struct TensorOrder {
  double gradient_scale;
  double weight_decay;
  double learning_rate;
};

// Turns an optimizer's keys into the kernel's scalars. Steps count from 1.
class UpdateRule {
 public:
  // `spec` is filled and valid.
  explicit UpdateRule(const v1::OptimizerSpec& spec);

  const v1::OptimizerSpec& spec() const { return spec_; }
  const std::string& family() const { return options_.family; }
  kernels::RuleKind kind() const { return kind_; }

  kernels::Step At(int64_t step) const;
  kernels::TensorStep ForUpdate(int64_t step, const TensorOrder& order) const;
  // For a trial whose result is the update alone, at a learning rate of 1.
  kernels::TensorStep ForTrial(int64_t step, const TensorOrder& order) const;

 private:
  v1::OptimizerSpec spec_;
  kernels::OptimizerOptions options_;
  kernels::RuleKind kind_;
  // Decay shrinks the parameter, and does not pass through the gradient.
  bool decoupled_;
};

}  // namespace traind

#endif  // WORKER_OPTIM_UPDATE_RULE_H_
