// Gives a job the one number by which it is ranked. It is the number that
// `eval.keep_best` follows.
#ifndef CLIENT_SWEEP_SCORE_H_
#define CLIENT_SWEEP_SCORE_H_

#include <optional>

#include "common/job/job_score.h"
#include "traind/v1/job.pb.h"

namespace traind {

// Returns false if the job will have no held-out set and no task.
bool MayBeEvaluated(const v1::JobSpec& spec);

// Returns the results of a job's exported model in the form of an evaluation.
v1::StepMetrics FinalEvaluation(const v1::Summary& summary);

// Averages the training loss of a job's last tenth. It stands in for the score
// of a job that has no evaluation.
class FinalTrainingLoss {
 public:
  explicit FinalTrainingLoss(int64_t steps) : steps_(steps) {}

  void Add(const v1::StepMetrics& step);
  std::optional<JobScore> score() const;

 private:
  int64_t steps_;
  int64_t count_ = 0;
  double sum_ = 0;
};

}  // namespace traind

#endif  // CLIENT_SWEEP_SCORE_H_
