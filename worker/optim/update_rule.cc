#include "worker/optim/update_rule.h"

#include <cmath>

#include "common/spec/optimizer_spec.h"

namespace traind {
namespace {

using kernels::RuleKind;

RuleKind KindOf(const std::string& family, const v1::OptimizerSpec& spec) {
  const bool momentum = spec.momentum() > 0;
  if (family == "lion") return RuleKind::kLion;
  if (family == "sgd" || family == "lars") {
    return momentum ? RuleKind::kSgdMomentum : RuleKind::kSgd;
  }
  if (family != "rmsprop" && family != "adagrad") {
    return spec.amsgrad() ? RuleKind::kAmsgrad : RuleKind::kAdam;
  }
  if (spec.centered()) {
    return momentum ? RuleKind::kCenteredRmsPropMomentum
                    : RuleKind::kCenteredRmsProp;
  }
  return momentum ? RuleKind::kRmsPropMomentum : RuleKind::kRmsProp;
}

}  // namespace

UpdateRule::UpdateRule(const v1::OptimizerSpec& spec)
    : spec_(spec),
      family_(OptimizerType::Of(spec.type()).family),
      kind_(KindOf(family_, spec)),
      decoupled_(family_ == "adamw" || family_ == "lion" ||
                 spec.adam_w_mode()) {}

kernels::Step UpdateRule::At(int64_t step) const {
  kernels::Step scalars{.rule = kind_,
                        .number = static_cast<uint32_t>(step),
                        .nesterov = spec_.nesterov()};
  scalars.eps = spec_.eps() * std::sqrt(BiasCorrection(1, step));
  if (!spec_.betas().empty()) {
    scalars.beta1 = spec_.betas(0);
    scalars.gain1 = 1 - spec_.betas(0);
    scalars.beta2 = spec_.betas(1);
    scalars.gain2 = 1 - spec_.betas(1);
  } else if (family_ == "adagrad") {
    scalars.beta2 = scalars.gain2 = 1;
    if (step == 1) scalars.squares_start = spec_.initial_accumulator_value();
  } else {
    scalars.beta1 = spec_.momentum();
    scalars.gain1 = step == 1 ? 1 : 1 - spec_.dampening();
    scalars.beta2 = spec_.alpha();
    scalars.gain2 = 1 - spec_.alpha();
  }
  return scalars;
}

kernels::TensorStep UpdateRule::ForUpdate(int64_t step,
                                          const TensorOrder& order) const {
  const double shrink = order.learning_rate * order.weight_decay;
  const double rate =
      order.learning_rate / (1 + (step - 1) * spec_.lr_decay()) *
      std::sqrt(BiasCorrection(1, step)) / BiasCorrection(0, step);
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

double UpdateRule::BiasCorrection(int moment, int64_t step) const {
  const bool corrects =
      family_ == "adam" || family_ == "adamw" || spec_.bias_correction();
  return corrects ? 1 - std::pow(spec_.betas(moment), step) : 1;
}

}  // namespace traind
