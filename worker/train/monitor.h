// Draws a job's conclusions from its held-out losses. All ranks have the same
// losses, so they conclude the same.
#ifndef WORKER_TRAIN_MONITOR_H_
#define WORKER_TRAIN_MONITOR_H_

#include <optional>
#include <string>
#include <vector>
#include "traind/v1/checkpoint.pb.h"

namespace traind {

struct SetScore {
  std::string name;
  bool replayed;
  double loss = 0;
  // Is the whole score, if the set holds preferences.
  std::optional<v1::Score> of_preferences;
};
using Scores = std::vector<SetScore>;

// Returns a line such as "Held-out loss: a 2.5000 (perplexity 12.18)".
std::string Describe(const Scores& scores, std::string_view when);

// Sets the losses before training.
void NoteStart(const Scores& scores, v1::Summary& summary);
// Sets the losses after training, and the forgetting.
void NoteLatest(const Scores& scores, const v1::ReplaySpec& replay,
                v1::Summary& summary);
// Adds the losses to a step's metrics.
void NoteInStep(const Scores& scores, v1::StepMetrics& step);

struct Verdict {
  bool best;
  bool out_of_patience;
};

// Compares the monitored loss with those so far, and updates the standing.
Verdict Judge(const Scores& scores, const v1::EvalSpec& eval,
              v1::Manifest& state);

// Returns true if the monitored loss is no lower than before training.
bool GainedNothing(const Scores& scores, const v1::EvalSpec& eval,
                   const v1::Summary& summary);

}  // namespace traind

#endif  // WORKER_TRAIN_MONITOR_H_
