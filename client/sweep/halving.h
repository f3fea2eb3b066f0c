// Decides which half of a sweep stops early. Everything here follows from the
// jobs as the coordinator has them, so a sweep that is started again comes to
// the same decision.
#ifndef CLIENT_SWEEP_HALVING_H_
#define CLIENT_SWEEP_HALVING_H_

#include <optional>
#include <vector>

#include "client/sweep/trial.h"

namespace traind {

// Returns the share of its steps at which each job is judged. It is `wanted`,
// unless some job's first evaluation comes later.
double JudgedShare(const std::vector<Trial>& trials, double wanted);

// Returns the job's score at that share of its steps, interpolated between the
// evaluations around it. It returns nothing if the job is not that far.
std::optional<JobScore> ScoreAt(const Trial& trial, double share);

// Returns true if the job has reported an evaluation that ScoreAt still lacks.
bool HasUnreadEvaluation(const Trial& trial, double share);

struct Halving {
  // Is true if no job needs to wait for another any more.
  bool decided = false;
  // Lists the jobs that wait for the decision, and those of them that should
  // give up their slots meanwhile.
  std::vector<int> waiting;
  std::vector<int> to_pause;
  // Lists the jobs to cancel, worst first.
  std::vector<int> to_cancel;
};

// Half of the jobs, rounded up, go on, and so does any that ties with one of
// them. A job that failed or was cancelled counts towards the other half.
Halving Halve(const std::vector<Trial>& trials, double share);

}  // namespace traind

#endif  // CLIENT_SWEEP_HALVING_H_
