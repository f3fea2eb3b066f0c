// Draws a job's conclusions from its evaluations. All ranks have the same
// scores, so they conclude the same.
#ifndef WORKER_TRAIN_MONITOR_H_
#define WORKER_TRAIN_MONITOR_H_

#include <map>
#include <optional>
#include <string>
#include <vector>
#include "traind/v1/checkpoint.pb.h"

namespace traind {

// Gives the share of the trained tokens that a model finds the most likely, and
// that of the examples in which it does so for all of them.
struct Accuracy {
  double by_token, by_example;
};

struct SetScore {
  std::string name;
  bool replayed;
  double loss = 0;
  // Is the whole score, if the set holds preferences.
  std::optional<v1::Score> of_preferences;
  // Is unset for preferences without a chosen answer.
  std::optional<Accuracy> accuracy;
};
using Scores = std::vector<SetScore>;

struct TaskScores {
  std::map<std::string, v1::TaskScore> by_name;
  // Only rank 0 has these.
  std::vector<v1::SampleAnswer> answers;
};

struct Evaluation {
  Scores sets;
  TaskScores tasks;
};

// Returns lines such as "Held-out loss WHEN: a 2.5000 (perplexity 12.18)".
std::vector<std::string> Describe(const Evaluation& evaluation,
                                  std::string_view when);

// Sets the scores before training.
void NoteStart(const Evaluation& evaluation, v1::Summary& summary);
// Sets the scores after training, and the forgetting.
void NoteLatest(const Evaluation& evaluation, const v1::ReplaySpec& replay,
                v1::Summary& summary);
// Adds the scores to a step's metrics.
void NoteInStep(const Evaluation& evaluation, v1::StepMetrics& step);

struct Verdict {
  bool best;
  bool out_of_patience;
};

// Returns the name of the task that the job goes by, or "" if it goes by a
// loss.
std::string MonitoredTask(const v1::EvalSpec& eval, bool holds_out_new_data);

// Compares the monitored score with those so far, and updates the standing.
Verdict Judge(const Evaluation& evaluation, const v1::EvalSpec& eval,
              v1::Manifest& state);

// Returns true if the monitored score is known to be no better than before
// training.
bool GainedNothing(const Evaluation& evaluation, const v1::EvalSpec& eval,
                   const v1::Summary& summary);

}  // namespace traind

#endif  // WORKER_TRAIN_MONITOR_H_
