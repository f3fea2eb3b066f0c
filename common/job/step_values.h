#ifndef COMMON_JOB_STEP_VALUES_H_
#define COMMON_JOB_STEP_VALUES_H_

#include <optional>
#include <string>
#include <vector>

#include "traind/v1/job.pb.h"

namespace traind {

struct StepValue {
  // Such as `loss`, `phase_seconds.data` or `eval.NAME.loss`.
  std::string name;
  std::optional<double> value;
};

inline constexpr std::string_view kEvalPrefix = "eval.";

// A step as named numbers, with `tokens_per_second`. All steps have the same
// names in the same order, and after them those of their evaluation.
std::vector<StepValue> ValuesOf(const v1::StepMetrics& step);

inline double TokensPerSecond(const v1::StepMetrics& step) {
  return step.step_seconds() > 0 ? step.tokens() / step.step_seconds() : 0;
}

}  // namespace traind

#endif  // COMMON_JOB_STEP_VALUES_H_
