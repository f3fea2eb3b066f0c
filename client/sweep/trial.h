#ifndef CLIENT_SWEEP_TRIAL_H_
#define CLIENT_SWEEP_TRIAL_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "client/sweep/grid.h"
#include "client/sweep/score.h"
#include "traind/v1/job.pb.h"

namespace traind {

// Holds what is known of one job of a sweep or of a comparison.
struct Trial {
  // Notes the step's evaluation, if it had one. Steps must come in order.
  void Add(const v1::StepMetrics& step);
  // Takes the score and the results of the exported model, if the job has
  // succeeded, and otherwise those of the last evaluation that was added.
  void Conclude();

  GridPoint point;
  // Has no id until the job is submitted.
  v1::Job job;
  // Maps a step to the score after it, for the evaluations read so far.
  std::map<int64_t, JobScore> evaluations;
  // Holds the main results of the last of them, by their columns in the CSV.
  std::map<std::string, double> evaluated;
  // Is the score by which the job is ranked at the end.
  std::optional<JobScore> score;
};

}  // namespace traind

#endif  // CLIENT_SWEEP_TRIAL_H_
