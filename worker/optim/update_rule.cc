#include "worker/optim/update_rule.h"

#include <optional>

#include "absl/log/absl_check.h"
#include "common/spec/optimizer_spec.h"
#include "kernels/scalar.h"

namespace traind {
namespace {

using kernels::scalar::WithRule;

kernels::OptimizerOptions OptionsOf(const v1::OptimizerSpec& spec) {
  const bool has_betas = !spec.betas().empty();
  return {.family = OptimizerType::Of(spec.type()).family,
          .beta1 = has_betas ? spec.betas(0) : 0,
          .beta2 = has_betas ? spec.betas(1) : 0,
          .eps = spec.eps(),
          .momentum = spec.momentum(),
          .dampening = spec.dampening(),
          .alpha = spec.alpha(),
          .initial_accumulator_value = spec.initial_accumulator_value(),
          .lr_decay = spec.lr_decay(),
          .nesterov = spec.nesterov(),
          .amsgrad = spec.amsgrad(),
          .centered = spec.centered(),
          .bias_correction = spec.bias_correction(),
          .adam_w_mode = spec.adam_w_mode()};
}

kernels::RuleKind KindOf(const kernels::OptimizerOptions& options) {
  const std::optional<kernels::RuleKind> kind = kernels::FindRule(options);
  ABSL_CHECK(kind.has_value())
      << "kernels/rules/table-inl.h has no rule for " << options.family;
  return *kind;
}

}  // namespace

UpdateRule::UpdateRule(const v1::OptimizerSpec& spec)
    : spec_(spec),
      options_(OptionsOf(spec)),
      kind_(KindOf(options_)),
      decoupled_(WithRule(kind_, [&]<typename Rule>(Rule) {
        return Rule::DecouplesDecay(options_);
      })) {}

kernels::Step UpdateRule::At(int64_t step) const {
  kernels::Step scalars = WithRule(
      kind_, [&]<typename Rule>(Rule) { return Rule::StepAt(options_, step); });
  scalars.rule = kind_;
  scalars.number = static_cast<uint32_t>(step);
  return scalars;
}

kernels::TensorStep UpdateRule::ForUpdate(int64_t step,
                                          const TensorOrder& order) const {
  const double shrink = order.learning_rate * order.weight_decay;
  const double rate = WithRule(kind_, [&]<typename Rule>(Rule) {
    return Rule::RateAt(options_, step, order.learning_rate);
  });
  return {.gradient_scale = static_cast<float>(order.gradient_scale),
          .l2 = static_cast<float>(decoupled_ ? 0 : order.weight_decay),
          .keep = static_cast<float>(decoupled_ ? 1 - shrink : 1),
          .rate = static_cast<float>(rate)};
}

kernels::TensorStep UpdateRule::ForTrial(int64_t step,
                                         const TensorOrder& order) const {
  kernels::TensorStep scalars =
      ForUpdate(step, {order.gradient_scale, order.weight_decay, 1});
  scalars.keep = decoupled_ ? -order.weight_decay : 0;
  return scalars;
}

}  // namespace traind
