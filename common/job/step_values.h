#ifndef COMMON_JOB_STEP_VALUES_H_
#define COMMON_JOB_STEP_VALUES_H_

#include <optional>
#include <string>
#include <vector>

#include "traind/v1/job.pb.h"

namespace traind {

struct StepValue {
  // Holds a name such as `loss`, `phase_seconds.data` or `eval.NAME.loss`.
  std::string name;
  std::optional<double> value;
};

inline constexpr std::string_view kEvalPrefix = "eval.";

// Returns a step's metrics as named numbers, including `tokens_per_second`.
// Every step has the same names in the same order. The results of its
// evaluation, if it had one, come after them: held-out sets, and then tasks.
std::vector<StepValue> ValuesOf(const v1::StepMetrics& step);

// Returns the name of a task's score, such as `eval.NAME.exact_match`. That of
// its standard error has `_stderr` after it.
std::string ColumnOfTask(std::string_view name, const v1::TaskScore& score);

inline double TokensPerSecond(const v1::StepMetrics& step) {
  return step.step_seconds() > 0 ? step.tokens() / step.step_seconds() : 0;
}

}  // namespace traind

#endif  // COMMON_JOB_STEP_VALUES_H_
