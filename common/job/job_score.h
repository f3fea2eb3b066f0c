// Reads the number that `eval.keep_best` follows from a step's metrics.
#ifndef COMMON_JOB_JOB_SCORE_H_
#define COMMON_JOB_JOB_SCORE_H_

#include <optional>
#include <string>

#include "traind/v1/job.pb.h"

namespace traind {

struct JobScore {
  // Returns a number that is lower for a better job.
  double cost() const { return higher_is_better ? -value : value; }

  // Names the number for people.
  std::string metric;
  double value = 0;
  bool higher_is_better = false;
};

// Returns the score after a step, if the model was evaluated then.
std::optional<JobScore> ScoreOf(const v1::JobSpec& spec,
                                const v1::StepMetrics& step);

}  // namespace traind

#endif  // COMMON_JOB_JOB_SCORE_H_
