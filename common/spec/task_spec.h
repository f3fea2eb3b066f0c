// Reads the keys of a task, which `eval.tasks` and the flags of `trainctl
// evaluate` both give.
#ifndef COMMON_SPEC_TASK_SPEC_H_
#define COMMON_SPEC_TASK_SPEC_H_

#include <string>

#include "common/spec/checker.h"
#include "traind/v1/spec.pb.h"

namespace traind {

inline constexpr char kExactMatch[] = "exact_match";
inline constexpr char kChoice[] = "choice";
// Is a metric of `trainctl evaluate` only. A job has `data.eval` for it.
inline constexpr char kLoss[] = "loss";
inline constexpr int kDefaultAnswerTokens = 256;

// Returns the keys that say which records the task reads.
v1::SourceSpec SourceOf(const v1::TaskSpec& task);

// Fills in the defaults that apply to the task's metric.
void FillTask(v1::TaskSpec& task);

// Checks all but the name of the metric. The keys' names in errors start with
// `key`. If that is "--", they are written as flags.
void CheckTask(const std::string& key, const v1::TaskSpec& task,
               Checker& check);

}  // namespace traind

#endif  // COMMON_SPEC_TASK_SPEC_H_
